"""The restart: when it is refused, what it carries over, and that the container comes back whatever happens."""

import json
import os
import signal
import subprocess
import sysconfig
import threading

import pytest
from lab.api import Api, Refused
from lab.containers import until
from lab.extras import find_python
from lab.inbox import Inbox
from lab.nodes import answer_of
from lab.released import released
from lab.toolbox import PROJECT

PARKED = "/run/cleanslate-gpu/shm-200"
SHM_LISTING = "cd /dev/shm; stat -c '%n %U %a %s %i' model sub/x; cat model"


def fill_shm(ct):
    ct.sh("cd /dev/shm; echo weights >model; mkdir sub; truncate -s 64M sub/x; chown alice model; chmod 640 model")
    return ct.sh(SHM_LISTING)


def kinds(node):
    return [kind for kind, _ in node.tasks()]


def hook(node, ct, script):
    node.write("/var/lib/vz/snippets/hook.sh", f"#!/bin/sh\n{script}\n", "755")
    ct.configure("hookscript: local:snippets/hook.sh")


def pause_in_start(node, ct):
    """Hold each start in its pre-start hook until /run/go exists."""
    hook(node, ct, "[ $2 = pre-start ] || exit 0; touch /run/paused; until [ -e /run/go ]; do sleep 0.05; done")
    return lambda: until(node.path("/run/paused").exists, "the start")


def kill_module_and_worker(node):
    for pid in node.pids_of("modules.pct_gpu_reset"):
        node.kill(pid)


@pytest.mark.parametrize("privileged", [False, True])
@pytest.mark.parametrize("systemd", [False, True])
def test_dev_shm_survives_twice(node, reset, privileged, systemd):
    ct = node.container(200, privileged=privileged, systemd=systemd)
    listing = fill_shm(ct)
    init = ct.init
    ct.plant("stuck")
    answer = reset()
    assert answer["ready"] is True, answer
    assert answer["action"] == "restarted", answer
    assert ct.init not in (0, init)
    assert reset(restart="always")["ready"]
    assert ct.sh(SHM_LISTING) == listing
    assert node.used() == [0, 0]
    ct.sh("touch /dev/shm/new; chown alice /dev/shm/new")
    assert not node.path(PARKED).exists()


def test_discard_opts_out(node, ct, reset):
    fill_shm(ct)
    answer = reset(restart="always", shm="discard")
    assert answer["ready"], answer
    assert ct.sh("ls /dev/shm") == ""
    assert "discards /dev/shm, which has model" in answer.warnings


def test_a_dev_shm_from_the_node_is_not_ours_to_keep(node, reset):
    node.sh("mkdir -m 1777 /run/shared")
    ct = node.container(200, lines=["lxc.mount.entry: /run/shared dev/shm none bind 0 0"])
    listing = fill_shm(ct)
    answer = reset(restart="always")
    assert answer["ready"], answer
    assert "shm" not in answer.steps
    assert ct.sh(SHM_LISTING) == listing


BLOCKERS = {
    "missing device": (lambda node, ct: ct.configure("dev7: /dev/gone"), "/dev/gone does not exist"),
    "plain device": (lambda node, ct: ct.configure("dev7: path=/etc/passwd,gid=44"), "/etc/passwd is not a device"),
    "hook script": (lambda node, ct: ct.configure("hookscript: local:snippets/gone.sh"), "gone.sh is missing"),
    "bridge": (lambda node, ct: ct.configure("net0: name=eth0,bridge=vmbr9"), "bridge vmbr9"),
    "driver": (
        lambda node, ct: (ct.configure("lxc.hook.mount: /usr/share/lxc/hooks/nvidia"), node.nvml_fault("newer_driver")),
        "library is 580.178.04 and the loaded driver is 590.44.01",
    ),
    "storage": (
        lambda node, ct: (
            ct.configure("mp0: nas:200/d.raw,mp=/data"),
            node.sh("echo 'nfs: nas' >>/etc/pve/storage.cfg"),
        ),
        "storage nas is not active",
    ),
    "quorum": (lambda node, ct: node.lose_quorum(), "no quorum"),
    "lock": (lambda node, ct: ct.configure("lock: backup"), "locked (backup)"),
    "task": (lambda node, ct: ct.task("vzdump", "time.sleep"), ":vzdump:200:lab@pam: is running"),
    "pending": (lambda node, ct: ct.configure("[pve:pending]", "memory: 64", "delete: mp0"), "memory: 64, delete: mp0"),
    "ha error": (lambda node, ct: ct.put_under_ha().write_text('"error"'), "HA state is error"),
    "shm link": (
        lambda node, ct: ct.sh("touch /run/data; umount /dev/shm; rmdir /dev/shm; ln -s /run /dev/shm"),
        "it is a link",
    ),
}


@pytest.mark.parametrize("blocker", BLOCKERS)
def test_what_cannot_start_is_not_stopped(node, ct, reset, login, blocker):
    arrange, cause = BLOCKERS[blocker]
    job = ct.plant("job")
    init = ct.init
    arrange(node, ct)
    for check in (True, False):
        answer = reset(check=check, restart="always", timeout=1, **login)
        assert answer["failed"] is True, answer
        assert answer["reason"] == "restart_unsafe", answer
        assert cause in answer["msg"]
    assert ct.init == init
    assert node.tasks() == []
    assert job.alive


def test_allowed_pending_changes_are_committed(ct, reset, login):
    ct.configure("[pve:pending]", "memory: 64")
    assert reset(restart="always", allow_pending=True, **login)["ready"]
    assert "memory: 64" in ct.config.read_text()
    assert "pending" not in ct.config.read_text()


def test_a_lock_is_waited_for(node, ct, login):
    ct.plant("stuck")
    ct.configure("lock: backup")
    running = node.start_module("pct_gpu_reset", vmid=200, _controller={"progress": "test"}, **login)
    progress = node.path("/tmp/cleanslate-gpu-test")
    until(lambda: progress.exists() and "locked (backup)" in progress.read_text())
    ct.unconfigure("lock")
    answer = answer_of(running)
    assert answer["action"] == "restarted", answer
    assert not progress.exists()


def test_a_stop_that_hangs_is_unkillable_and_the_start_follows_when_it_ends(node, ct, reset, login):
    listing = fill_shm(ct)
    init = ct.init
    server = ct.dead_mount()
    holder = ct.plant("stuck", mount="/run/dead")
    answer = reset(timeout=8, **login)
    assert answer["reason"] == "unkillable", answer
    assert ":vzstop:200:" in answer["msg"]
    assert f"pid {holder.pid} thread" in answer["msg"]
    assert "state D, waiting in request_wait_answer" in answer["msg"]
    assert kinds(node) == ["vzstop"]
    assert PARKED in answer.warnings
    for again in (reset(timeout=1, **login), reset(check=True)):
        assert again["reason"] == "in_progress", again
        assert ":vzstop:200:" in again["msg"]

    node.kill(server)
    until(lambda: not node.path(PARKED).exists(), "the worker")
    assert ct.init not in (0, init)
    assert ct.sh(SHM_LISTING) == listing
    assert kinds(node) == ["vzstop", "vzstart"]


def test_a_lock_that_appears_after_our_check_is_read_from_the_task(node, ct, reset, login):
    listing = fill_shm(ct)
    init = ct.init
    node.proxmox_fault(lock_at_stop="backup")
    answer = reset(restart="always", **login)
    assert answer["reason"] == "restart_unsafe", answer
    assert answer["action"] == "none", answer
    assert "CT is locked (backup)" in answer["msg"]
    assert ct.init == init
    assert ct.sh(SHM_LISTING) == listing
    assert not node.path(PARKED).exists()


@pytest.mark.thorough
def test_the_start_is_retried_while_the_config_file_is_locked(node, ct, reset, login):
    node.proxmox_fault(hold_lock_after_stop=15)
    answer = reset(restart="always", **login)
    assert answer["ready"], answer
    assert kinds(node) == ["vzstop", "vzstart", "vzstart"]


def test_a_job_that_we_may_not_end_forbids_the_restart(node, ct, reset, login):
    stuck = ct.plant("stuck", gpus=[0])
    live = ct.plant("job", gpus=[1])
    node.kill(stuck.pid)
    assert reset(live_jobs="fail", restart="always", **login)["reason"] == "busy"
    assert live.alive
    assert node.tasks() == []


def test_a_talkative_slow_hook_and_a_warning_are_a_success(node, ct, reset, login):
    hook(node, ct, 'echo "hook: $2"; echo {} >&2; [ $2 != post-start ] || sleep 8')
    node.proxmox_fault(start_warning="Systemd 257 detected.")
    answer = reset(restart="always", **login)
    assert answer["ready"], answer
    assert "Systemd 257 detected." in answer.warnings


def test_dev_shm_is_back_before_the_post_start_hook_has_ended(node, ct, reset):
    fill_shm(ct)
    wait = "for n in $(seq 100); do lxc-attach -n 200 -- cp /dev/shm/model /root/ && break; sleep 0.1; done"
    hook(node, ct, f"[ $2 = post-start ] || exit 0; {wait}")
    assert reset(restart="always")["ready"]
    assert ct.path("/root/model").exists()


def test_a_failed_start_says_so_first_and_the_next_run_finishes(node, ct, reset, verify, login):
    listing = fill_shm(ct)
    node.proxmox_fault(start_fails="\n".join([*["noise"] * 60, "lxc-start: no room on the moon"]))
    answer = reset(restart="always", **login)
    first, *rest = answer["msg"].splitlines()
    assert first.startswith("container 200 is DOWN"), answer
    assert "lxc-start: no room on the moon" in rest
    assert ct.init == 0
    assert answer["shm_parked_at"] == verify()["shm_parked_at"] == PARKED

    node.proxmox_fault()
    assert reset(check=True, **login)["changed"]
    assert ct.init == 0
    answer = reset(**login)
    assert answer["ready"] is True, answer
    assert answer["action"] == "started", answer
    assert ct.sh(SHM_LISTING) == listing, answer


@pytest.mark.parametrize("action", ["stop", "start"])
def test_a_lost_answer_is_found_and_not_sent_twice(node, ct, reset, login, action):
    if login:
        node.cluster.api.once("POST", action, "lose")
        node.cluster.api.resources_hook = lambda rows: [{**row, "status": "stopped"} for row in rows]
    node.proxmox_fault(lose_answer=action)
    answer = reset(restart="always", **login)
    assert answer["ready"], answer
    assert kinds(node) == ["vzstop", "vzstart"]


@pytest.mark.parametrize("task", ["vzstop", "vzstart"])
def test_an_api_that_fails_about_a_task_that_it_has_accepted(node, ct, reset, task):
    listing = fill_shm(ct)
    hook(node, ct, "[ $2 != pre-stop ] || sleep 1")

    def fail(_method, path):
        if f":{task}:" in path:
            raise Refused(500, "got timeout")

    node.cluster.api.interceptors.append(fail)
    answer = reset(restart="always", **node.cluster.api.token())
    assert answer["ready"], answer
    assert ct.sh(SHM_LISTING) == listing
    assert kinds(node) == ["vzstop", "vzstart"]


def test_an_api_that_is_away_after_the_stop_only_delays_the_start(node, ct, reset):
    api = node.cluster.api
    for method, route in (("GET", "/status"), ("POST", "/start"), ("POST", "/start")):
        api.once(method, route, Refused(595, "Connection refused", body=False))
    assert reset(restart="always", **api.token())["ready"]


@pytest.mark.parametrize(
    ("number", "pipelining"), [(signal.SIGINT, True), (signal.SIGKILL, True), (signal.SIGKILL, False)]
)
def test_it_comes_back_when_ansible_is_interrupted(lab, node, ct, number, pipelining):
    listing = fill_shm(ct)
    init = ct.init
    node.proxmox_fault(stop_seconds=3)
    command = lab.command(
        "reset_training_node.yml", vmid=200, gpu_reset_restart="always", ansible_pipelining=pipelining
    )
    playbook = subprocess.Popen(command, **lab.process_options(), start_new_session=True)
    until(lambda: not node.is_alive(init), "the stop")
    os.killpg(playbook.pid, number)
    for pid in node.pids_of("sshd"):  # the connection drops too
        node.kill(pid)
    playbook.communicate()
    until(lambda: not node.path(PARKED).exists(), "the worker")
    assert ct.sh(SHM_LISTING) == listing
    assert kinds(node) == ["vzstop", "vzstart"]


@pytest.mark.parametrize("then", ["nothing", "someone else", "reboot"])
def test_the_next_run_finishes_for_a_killed_worker_if_the_stop_is_still_ours(node, ct, reset, login, then):
    listing = fill_shm(ct)
    init = ct.init
    node.proxmox_fault(stop_seconds=3)
    running = node.start_module("pct_gpu_reset", vmid=200, restart="always", **login)
    until(lambda: not node.is_alive(init), "the stop")
    kill_module_and_worker(node)
    running.communicate()
    node.proxmox_fault()
    if then == "someone else":
        ct.start(), ct.stop()
    if then == "reboot":
        journal = node.path("/var/lib/cleanslate-gpu/journal/200.json")
        journal.write_text(json.dumps({**json.loads(journal.read_text()), "boot_id": "an earlier boot"}))

    answer = reset(**login)
    if then != "nothing":
        assert answer["reason"] == "container_stopped", answer
        assert ct.init == 0
        assert PARKED in answer.warnings
        answer = reset(start_stopped=True, **login)
    assert answer["ready"] is True, answer
    assert answer["action"] == "started", answer
    assert ct.sh(SHM_LISTING) == listing, answer


def test_of_two_runs_one_acts_and_the_other_waits_and_verifies(node, ct, reset, verify, login):
    ct.plant("stuck")
    paused = pause_in_start(node, ct)
    runs = [node.start_module("pct_gpu_reset", vmid=200, **login) for _ in range(2)]
    paused()
    assert verify()["reason"] == reset(check=True)["reason"] == "in_progress"
    node.path("/run/go").touch()
    answers = [answer_of(run) for run in runs]
    assert sorted((answer["ready"], answer["action"]) for answer in answers) == [(True, "none"), (True, "restarted")]
    assert kinds(node) == ["vzstop", "vzstart"]


def test_a_node_restarts_one_container_at_a_time(node):
    for gpu in (0, 1):
        node.container(200 + gpu, gpus=[gpu])
    node.proxmox_fault(stop_seconds=1)
    runs = [node.start_module("pct_gpu_reset", vmid=vmid, restart="always") for vmid in (200, 201)]
    assert all(answer_of(run)["ready"] for run in runs)
    assert kinds(node) == ["vzstop", "vzstart"] * 2


def test_ha_receipts_are_followed_to_the_real_state(node, ct, reset, login):
    state = ct.put_under_ha()
    listing = fill_shm(ct)
    ct.plant("stuck")
    answer = reset(**login)
    assert answer["ready"], answer
    assert ct.sh(SHM_LISTING) == listing
    assert kinds(node) == ["hastop", "vzstop", "hastart", "vzstart"]
    assert state.read_text() == '"started"'


def test_no_ha_stop_is_sent_under_a_lock(node, ct, reset, login):
    ct.put_under_ha()
    ct.configure("lock: backup")
    assert reset(restart="always", timeout=1, **login)["reason"] == "restart_unsafe"
    assert node.tasks() == []


def test_nothing_is_verified_on_a_node_that_ha_has_left(lab, node, ct, reset, login):
    lab.node("pve2", gpus=2)
    ct.put_under_ha()
    node.proxmox_fault(ha_moves_to="pve2")
    answer = reset(restart="always", **login)
    assert answer["reason"] == "cannot_verify", answer
    assert answer["ready"] is False, answer
    assert "node pve2" in answer["msg"]
    assert [gpu["used_mib"] for gpu in answer["gpus"]] == [None, None]


def test_the_boot_and_the_users_command_are_waited_for(node, reset, login):
    ct = node.container(200, systemd=True)
    ct.unit("slow", "/bin/sh -c 'sleep 2; touch /run/booted'", "Type=oneshot", enabled=True)
    assert reset(restart="always", **login)["ready"]
    assert ct.path("/run/booted").exists()
    answer = reset(restart="always", boot_command="echo . >>/run/tries; [ $(wc -l </run/tries) = 3 ]", **login)
    assert answer["ready"], answer
    assert ct.path("/run/tries").read_text() == ".\n" * 3


def test_a_unit_that_takes_the_card_after_the_boot_is_respawning(node, reset):
    ct = node.container(200, systemd=True)
    job = ct.holder("job", imports=3)
    ct.unit("train", job.command, enabled=True)
    job.wait()
    answer = reset(restart="always")
    assert answer["reason"] == "respawning", answer
    assert "train.service" in answer["msg"]


@pytest.mark.thorough
def test_memory_without_a_holder_gets_one_restart_and_no_second(node, ct, reset):
    login = node.cluster.api.token()
    ct.plant("unowned")
    assert reset(**login)["action"] == "restarted"
    assert node.used() == [0, 0]
    with node.leak(gpu=1, mib=4096):
        first = reset(**login)
        second = reset(**login)
    assert first["reason"] == "unowned_memory", first
    assert first["action"] == "restarted", first
    assert second["reason"] == "unowned_memory"
    assert second["changed"] is False
    assert "--gpu-reset -i 1" in second["msg"]
    assert reset(**login)["ready"]
    assert kinds(node) == ["vzstop", "vzstart"] * 2
    ct.plant("unowned")
    assert reset(**login)["ready"]


def test_memory_that_a_neighbour_may_own_causes_no_restart(node, ct, reset):
    node.container(201).plant("unowned")
    answer = reset()
    assert answer["reason"] == "unowned_memory", answer
    assert "container 201" in answer["msg"]
    assert node.tasks() == []


def test_the_nodes_environment_reaches_neither_container_nor_hook(node, ct, reset, login):
    hook(node, ct, "env >>/run/seen")
    secret = login.get("api_token_secret", "")
    environment = {"TMPDIR": "/var/tmp", "PROXMOX_TOKEN_SECRET": secret or "unused-secret"}
    options = {**login, "api_token_secret": None} if login else {"api_token_secret": ""}
    options = {name: value for name, value in options.items() if value is not None}
    answer = reset(
        restart="always", boot_command="env >/run/seen; cat /proc/1/environ >>/run/seen", environ=environment, **options
    )
    assert answer["ready"], answer
    for seen in (ct.path("/run/seen").read_text(), node.path("/run/seen").read_text()):
        assert "PATH=" in seen
        assert "TMPDIR" not in seen
        assert "PROXMOX" not in seen


@pytest.mark.thorough
def test_a_ca_without_key_usage_under_python_3_13(node, ct):
    python = find_python(13, 14) or pytest.skip("needs Python 3.13")
    node.cluster.api = Api(node.cluster, ca_key_usage=False)

    def restart(**options):
        arguments = {
            "vmid": 200,
            "remote_restart": True,
            "shm": "discard",
            "tmp": "discard",
            **node.cluster.api.token(),
            **options,
        }
        return json.loads(
            subprocess.run(
                [python, "-B", "-m", "ansible_collections.cleanslate.gpu.plugins.modules.pct_gpu_reset"],
                input=json.dumps({"ANSIBLE_MODULE_ARGS": arguments}).encode(),
                env={"PYTHONPATH": f"{PROJECT}/collections:{sysconfig.get_path('purelib')}"},
                stdout=subprocess.PIPE,
            ).stdout
        )

    answer = restart()
    assert answer["reason"] == "api_error"
    assert "key usage" in answer["message"]
    assert "ACME" in answer["advice"]
    assert node.tasks() == []
    answer = restart(validate_certs=False)
    assert answer["action"] == "restarted"
    assert answer["ready"] is False
    assert answer["verified"] is False


JOURNAL = "/var/lib/cleanslate-gpu/journal/200.json"
RESET = "reset_training_node.yml"


@pytest.fixture
def left_down(node, ct, reset):
    """Our start has failed, and its cause is gone."""
    ct.sh("echo weights >/dev/shm/model")
    node.proxmox_fault(start_fails="no")
    assert reset(restart="always")["reason"] == "container_stopped"
    node.proxmox_fault()


def test_a_card_that_idles_above_the_tolerance_causes_no_restart(node, ct, reset, verify):
    node.nvml_fault("floor", 34, gpu=0), node.nvml_fault("floor", 7, gpu=1)
    for answer in (reset(), verify()):
        assert "`gpu_reset_tolerance_mib: 34` in the inventory" in answer["advice"]
    assert node.tasks() == []
    assert reset(tolerance_mib=34)["ready"]


def test_memory_that_trails_its_holder_causes_no_restart(node, ct, reset):
    holder = ct.plant("job")
    leak = node.leak(gpu=0, mib=4096)
    threading.Thread(target=lambda: (until(lambda: not holder.alive), threading.Timer(4, leak.close).start())).start()
    answer = reset()
    assert answer["ready"] is True, answer
    assert answer["action"] == "signalled", answer


@pytest.mark.parametrize(("fault", "value"), [("remap_error", 999), ("fabric_status", 3)])
def test_an_answer_of_nvml_that_is_no_fault_passes(node, ct, verify, fault, value):
    node.nvml_fault(fault, value)
    assert verify()["ready"]


def test_a_fabric_that_failed_does_not(node, ct, verify):
    node.nvml_fault("fabric_status", 23)
    assert verify()["reason"] == "gpu_unhealthy"


DENY_UVM = "lxc.cgroup2.devices.deny = c 239:* rwm"


@pytest.mark.parametrize(
    ("privileged", "line", "usable"),
    [
        (False, "lxc.cgroup2.devices.allow: c 10:200 rwm", True),
        (False, "lxc.include: /run/rules.conf", False),
        (True, "lxc.cgroup.devices.allow: c 239:* rwm", False),
        (True, "lxc.include: /run/allow.conf", True),
    ],
)
def test_the_kernel_says_whether_a_device_may_be_opened(node, verify, privileged, line, usable):
    node.write("/run/rules.conf", f"{DENY_UVM}\n"), node.write("/run/allow.conf", DENY_UVM.replace("deny", "allow"))
    ct = node.container(200, style="raw", privileged=privileged, start=False)
    ct.unconfigure("lxc.cgroup2.devices.allow: c 239")
    ct.configure(line)
    ct.start()
    assert ct.may_open("/dev/nvidia-uvm") is usable
    assert verify()["reason"] == ("clean" if usable else "container_gpu_broken")


FATAL = {
    "hook": ("true", "lxc.hook.pre-start: /root/gone.sh --now", "/root/gone.sh is missing"),
    "hook's interpreter": (
        "echo '#!/bin/gone' >/root/h; chmod +x /root/h",
        "lxc.hook.autodev: /root/h",
        "/root/h is missing or cannot be run",
    ),
    "include": ("true", "lxc.include: /root/gone.conf", "/root/gone.conf does not exist"),
    "included hook": ("echo 'lxc.hook.pre-start = /gone' >/root/a", "lxc.include: /root/a", "/gone is missing"),
    "link": ("mkdir -p /run/a/b; ln -s a /run/c", "mp0: /run/c/b,mp=/data", "leads through a link"),
    "volume": ("true", "mp0: local:200/gone.raw,mp=/data", "local:200/gone.raw of mp0 is missing"),
    "mtu": ("echo 1500 >/sys/class/net/lo/mtu", "net0: name=eth0,bridge=lo,mtu=9000", "above the 1500"),
}


@pytest.mark.parametrize("cause", FATAL)
def test_what_would_fail_the_start_is_seen_before_the_stop(node, ct, reset, cause):
    script, line, message = FATAL[cause]
    node.sh(script), ct.configure(line)
    answer = reset(restart="always")
    assert answer["reason"] == "restart_unsafe", answer
    assert message in answer["msg"]
    assert node.tasks() == []
    ct.stop()
    with pytest.raises(AssertionError):
        ct.start()


def test_hooks_that_work_are_no_obstacle(ct, reset):
    ct.configure("lxc.hook.pre-start: sh -c 'exit 0'", "lxc.hook.post-stop: /root/gone.sh")
    assert reset(restart="always")["ready"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_start_during_the_post_stop_hook_is_tried_again(node, ct, reset, login, fails):
    init = ct.init
    node.proxmox_fault(post_stop_seconds=3, status_fails_in_stop=fails)
    answer = reset(restart="always", **login)
    assert answer["ready"], answer
    assert ct.init not in (0, init)


def test_a_warning_from_pvesh_does_not_hide_its_answer(node, ct, reset):
    ct.put_under_ha()
    node.proxmox_fault(pvesh_warning="user config - ignore invalid acl token")
    assert reset(restart="always")["ready"]


@pytest.mark.usefixtures("left_down")
@pytest.mark.parametrize("then", ["other tasks", "an earlier clock", "the released journal"])
def test_a_container_that_we_left_down_stays_ours(node, ct, reset, then):
    if then == "other tasks":
        for kind in ("vzdump", "vncproxy", "resize", "move_volume"):
            ct.task(kind)
    elif then == "an earlier clock":  # to the same effect: the task before our stop has a later time
        first = min(node.path("/var/log/pve/tasks").glob("*/*lab@pam*"))
        later = first.name.replace(first.name.split(":")[4], f"7{first.name.split(':')[4][1:]}")
        node.path(JOURNAL).write_text(node.path(JOURNAL).read_text().replace(first.name, later))
        first.rename(first.with_name(later))
    else:
        now = json.loads(node.path(JOURNAL).read_text())
        old = {**{key: now.get(key) for key in released("journal")}, "after": now["known"][-1]}
        node.path(JOURNAL).write_text(json.dumps(old))

    (row,) = node.call("gpu_holder_info", vmid="all")["containers"]
    assert row["reason"] == "container_stopped"
    assert row["skipped"] is False
    answer = reset(vmid="all")
    assert answer["ready"] is True, answer
    assert answer["action"] == "started", answer
    assert ct.sh("cat /dev/shm/model") == "weights\n"


@pytest.mark.usefixtures("left_down")
def test_the_old_dev_shm_never_covers_that_of_a_boot_by_hand(node, ct, reset, verify):
    ct.start(user="root@pam")
    ct.sh("touch /dev/shm/new")
    assert verify()["ready"]
    answer = reset()
    assert answer["ready"], answer
    assert ct.sh("ls /dev/shm") == "new\n"
    assert f"umount {PARKED}" in answer.warnings

    again = reset(restart="always")
    assert ct.sh("ls /dev/shm") == "new\n"
    assert node.sh(f"cat {again['shm_parked_at']}/model") == "weights\n"


@pytest.mark.usefixtures("left_down")
@pytest.mark.parametrize("sign", ["its name", "its tasks"])
def test_a_new_container_with_the_id_is_not_started_and_never_gets_the_data(node, ct, reset, sign):
    if sign == "its name":
        ct.unconfigure("hostname"), ct.configure("hostname: stranger")
    else:
        ct.task("vzdestroy"), ct.task("vzcreate")
    assert reset()["reason"] == "container_stopped"
    assert ct.init == 0
    assert reset(start_stopped=True)["ready"]
    assert ct.sh("ls /dev/shm") == ""


@pytest.mark.parametrize(("memory", "warned"), [(256, False), (10**8, True)])
def test_the_result_says_how_much_was_carried_and_debris_is_not(node, reset, memory, warned):
    ct = node.container(200, memory=memory)
    ct.sh("cd /dev/shm; head -c 3M /dev/zero >model; head -c 5M /dev/zero >torch_1_2_3")
    answer = reset(restart="always")
    assert answer["shm_carried_bytes"] == 3 << 20
    assert ct.sh("ls /dev/shm") == "model\n"
    assert ("exceed the node's" in answer.warnings) is warned


@pytest.mark.parametrize(("size", "expected"), [("48m", "49152k"), ("1m", "32768k")])
def test_dev_shm_gets_the_size_that_the_guests_fstab_gives_it(node, reset, size, expected):
    ct = node.container(200, systemd=True)
    ct.write("/etc/fstab", "tmpfs /dev/shm tmpfs size=32m 0 0\n")
    ct.unit("remount", "/lib/systemd/systemd-remount-fs", "Type=oneshot", "RemainAfterExit=yes", enabled=True)
    ct.sh(f"head -c 2M /dev/zero >/dev/shm/model; sed -i s/32m/{size}/ /etc/fstab")

    answer = reset(restart="always")

    assert answer["ready"], answer
    assert ct.run("systemctl", "is-active", "remount", check=False) == "active\n"
    assert ct.path("/dev/shm/model").exists()
    assert f"size={expected}" in ct.sh("grep /dev/shm /proc/mounts | tail -1")
    assert ("could not be given its new size" in answer.warnings) is (size == "1m")


@pytest.mark.parametrize("content", ["", "\0" * 300, json.dumps(released("journal"))[:90]])
def test_a_journal_that_a_power_loss_cut_short_blocks_nothing(node, ct, reset, content):
    node.write(JOURNAL, content)
    assert reset(restart="always")["ready"]


def test_a_disk_that_fills_up_in_mid_restart_changes_no_verdict(node, ct, reset):
    ct.sh("echo weights >/dev/shm/model")
    node.sh("mkdir /var/lib/cleanslate-gpu; mount -t tmpfs -o size=64k none /var/lib/cleanslate-gpu")
    node.write("/var/lib/vz/snippets/h", "#!/bin/sh\ncat /dev/zero >>/var/lib/cleanslate-gpu/fill; exit 0\n", "755")
    ct.configure("hookscript: local:snippets/h")
    answer = reset(restart="always")
    assert answer["ready"] is True, answer
    assert answer["action"] == "restarted", answer
    assert not reset()["changed"]


def test_the_nodes_turn_stays_with_the_worker(node):
    first, _ = (node.container(200 + gpu, gpus=[gpu]) for gpu in (0, 1))
    init = first.init
    node.proxmox_fault(stop_seconds=3)
    running = node.start_module("pct_gpu_reset", vmid=200, restart="always")
    until(lambda: not node.is_alive(init), "the stop")
    node.kill(node.pids_of("modules.pct_gpu_reset")[0])
    running.communicate()
    assert node.call("pct_gpu_reset", vmid=201, restart="always")["ready"]
    assert kinds(node) == ["vzstop", "vzstart"] * 2


def test_a_boot_that_never_ends_is_a_warning(node, reset):
    ct = node.container(200, systemd=True)
    ct.unit("dhcp", "/bin/sh -c '[ ! -e /root/again ] || sleep 1000'", "Type=oneshot", enabled=True)
    ct.sh("touch /root/again")
    answer = reset(restart="always")
    assert answer["ready"], answer
    assert "it waits for dhcp.service" in answer.warnings


def test_a_console_does_not_block_a_restart_from_afar(node, ct):
    token = node.cluster.api.token()
    ct.task("vncproxy", "time.sleep", user="ops@pve!gpu")
    options = {"remote_restart": True, "shm": "discard", "tmp": "discard", "timeout": 5, "_role": {"remote": True}}
    (row,) = node.call("pct_gpu_reset", vmid=200, **options, **token)["containers"]
    assert row["action"] == "restarted", row["message"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_once_its_caller_has_gone_a_run_sends_no_further_signal(lab, node, ct, number):
    job = ct.plant("job", on_term="save:600")
    command = lab.command(RESET, vmid=200, gpu_reset_grace=20, gpu_reset_restart="always")
    playbook = subprocess.Popen(command, **lab.process_options(), start_new_session=True)
    until(ct.path("/root/checkpoint").exists, "the SIGTERM")
    os.killpg(playbook.pid, number)
    playbook.communicate()
    until(lambda: not node.call("pct_gpu_reset", vmid=200, check=True)["failed"], "the module's end")
    assert job.alive
    assert node.tasks() == []


@pytest.mark.thorough
def test_a_connection_that_goes_silent_is_an_unreachable_row(lab, node, ct):
    ct.plant("job", on_term="save:600")

    def fall_silent():
        until(ct.path("/root/checkpoint").exists, "the SIGTERM")
        node.kill(" ".join(map(str, node.pids_of("sshd"))), "STOP")

    threading.Thread(target=fall_silent).start()
    play = lab.play(RESET, "--timeout", "3", vmid=200, gpu_reset_grace=500)
    assert play.status == 2, play
    assert play.row["state"] == "unreachable", play


def test_without_requests_the_advice_is_one_line(node, ct):
    node.write("/run/bare/requests.py", "raise ImportError('no requests')")
    login = node.cluster.api.token()
    answer = answer_of(
        node.start_module("gpu_holder_info", source="/run/bare:/run/project/collections", vmid=200, **login)
    )
    assert answer["advice"] == "on the node: apt install python3-requests"


def test_a_restart_with_a_token(node, ct, reset):
    listing = fill_shm(ct)
    login = node.cluster.api.token()
    ct.plant("stuck")
    answer = reset(**login)
    assert answer["ready"] is True, answer
    assert answer["action"] == "restarted", answer
    identity = f"{login['api_user']}!{login['api_token_id']}"
    assert node.tasks() == [("vzstop", identity), ("vzstart", identity)]
    assert node.used() == [0, 0]
    assert ct.sh(SHM_LISTING) == listing


def test_a_status_or_a_pass_during_our_restart_says_so_and_raises_no_alarm(lab, node, ct):
    listing = fill_shm(ct)
    paused = pause_in_start(node, ct)
    running = node.start_module("pct_gpu_reset", vmid=200, restart="always")
    paused()
    with Inbox() as inbox:
        for playbook in ("gpu_status.yml", "watchdog.yml"):
            play = lab.play(playbook, vmid=200, gpu_reset_notify=inbox.url, gpu_reset_fail_on_broken=True)
            assert play.status == 0, play
            assert play.row["reason"] == "in_progress"
            assert "container 200 is being restarted" in play.output
            assert "umount" not in play.output
            assert "DOWN" not in play.output
        assert inbox.messages == []
    node.path("/run/go").touch()
    assert answer_of(running)["ready"]
    assert ct.sh(SHM_LISTING) == listing


def test_a_dev_shm_that_is_not_back_keeps_no_card_from_being_freed(node, reset):
    ct = node.container(200, systemd=True)
    ct.unit(
        "shm",
        "/bin/sh -c '[ -e /root/later ] || exit 0; umount -R /dev/shm; umount /dev/shm; rmdir /dev/shm'",
        "Type=oneshot",
        enabled=True,
    )
    fill_shm(ct)
    ct.write("/root/later")
    assert reset(restart="always")["reason"] == "restart_unsafe"
    ct.plant("zombie")
    answer = reset()
    assert node.used() == [0, 0]
    assert answer["reason"] == "restart_unsafe", answer
    assert reset(shm="discard")["ready"]
