"""A restart that never makes things worse. Most cases run over both back ends."""

import json
import os
import signal
import subprocess
import sysconfig

import pytest
from lab.api import Api, Refused
from lab.containers import until
from lab.extras import find_python
from lab.nodes import answer_of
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
    listing, init = fill_shm(ct), ct.init
    ct.plant("stuck")
    answer = reset()
    assert (answer["ready"], answer["action"]) == (True, "restarted") and ct.init not in (0, init), answer
    assert reset(restart="always")["ready"]
    assert ct.sh(SHM_LISTING) == listing and node.used() == [0, 0]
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
    assert answer["ready"] and "shm" not in answer.steps and ct.sh(SHM_LISTING) == listing, answer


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
    job, init = ct.plant("job"), ct.init
    arrange(node, ct)
    for check in (True, False):
        answer = reset(check=check, restart="always", timeout=1, **login)
        assert (answer["failed"], answer["reason"]) == (True, "restart_unsafe") and cause in answer["msg"], answer
    assert (ct.init, node.tasks(), job.alive) == (init, [], True)


def test_allowed_pending_changes_are_committed(ct, reset, login):
    ct.configure("[pve:pending]", "memory: 64")
    assert reset(restart="always", allow_pending=True, **login)["ready"]
    assert "memory: 64" in ct.config.read_text() and "pending" not in ct.config.read_text()


def test_a_lock_is_waited_for(node, ct, login):
    ct.plant("stuck")
    ct.configure("lock: backup")
    running = node.start_module("pct_gpu_reset", vmid=200, _controller={"progress": "test"}, **login)
    progress = node.path("/tmp/cleanslate-gpu-test")
    until(lambda: progress.exists() and "locked (backup)" in progress.read_text())
    ct.unconfigure("lock")
    assert answer_of(running)["action"] == "restarted" and not progress.exists()


def test_a_stop_that_hangs_is_unkillable_and_the_start_follows_when_it_ends(node, ct, reset, login):
    listing, init, server = fill_shm(ct), ct.init, ct.dead_mount()
    holder = ct.plant("stuck", mount="/run/dead")
    answer = reset(timeout=8, **login)
    assert answer["reason"] == "unkillable" and ":vzstop:200:" in answer["msg"], answer
    assert f"pid {holder.pid} thread" in answer["msg"] and "state D, waiting in request_wait_answer" in answer["msg"]
    assert kinds(node) == ["vzstop"] and PARKED in answer.warnings
    for again in (reset(timeout=1, **login), reset(check=True)):
        assert again["reason"] == "in_progress" and ":vzstop:200:" in again["msg"], again

    node.kill(server)
    until(lambda: not node.path(PARKED).exists(), "the worker")
    assert ct.init not in (0, init) and ct.sh(SHM_LISTING) == listing and kinds(node) == ["vzstop", "vzstart"]


def test_a_lock_that_appears_after_our_check_is_read_from_the_task(node, ct, reset, login):
    listing, init = fill_shm(ct), ct.init
    node.proxmox_fault(lock_at_stop="backup")
    answer = reset(restart="always", **login)
    assert (answer["reason"], answer["action"]) == ("restart_unsafe", "none") and "CT is locked (backup)" in answer[
        "msg"
    ], answer
    assert (ct.init, ct.sh(SHM_LISTING), node.path(PARKED).exists()) == (init, listing, False)


def test_the_start_is_retried_while_the_config_file_is_locked(node, ct, reset, login):
    node.proxmox_fault(hold_lock_after_stop=15)
    answer = reset(restart="always", **login)
    assert answer["ready"] and kinds(node) == ["vzstop", "vzstart", "vzstart"], answer


def test_a_job_that_we_may_not_end_forbids_the_restart(node, ct, reset, login):
    stuck, live = ct.plant("stuck", gpus=[0]), ct.plant("job", gpus=[1])
    node.kill(stuck.pid)
    assert reset(live_jobs="fail", restart="always", **login)["reason"] == "busy"
    assert live.alive and node.tasks() == []


def test_a_talkative_slow_hook_and_a_warning_are_a_success(node, ct, reset, login):
    hook(node, ct, 'echo "hook: $2"; echo {} >&2; [ $2 != post-start ] || sleep 8')
    node.proxmox_fault(start_warning="Systemd 257 detected.")
    answer = reset(restart="always", **login)
    assert answer["ready"] and "Systemd 257 detected." in answer.warnings, answer


def test_dev_shm_is_back_before_the_post_start_hook_has_ended(node, ct, reset):
    fill_shm(ct)
    wait = "for n in $(seq 100); do lxc-attach -n 200 -- cp /dev/shm/model /root/ && break; sleep 0.1; done"
    hook(node, ct, f"[ $2 = post-start ] || exit 0; {wait}")
    assert reset(restart="always")["ready"] and ct.path("/root/model").exists()


def test_a_failed_start_says_so_first_and_the_next_run_finishes(node, ct, reset, verify, login):
    listing = fill_shm(ct)
    node.proxmox_fault(start_fails="\n".join([*["noise"] * 60, "lxc-start: no room on the moon"]))
    answer = reset(restart="always", **login)
    first, *rest = answer["msg"].splitlines()
    assert first.startswith("container 200 is DOWN") and "lxc-start: no room on the moon" in rest, answer
    assert ct.init == 0 and answer["shm_parked_at"] == verify()["shm_parked_at"] == PARKED

    node.proxmox_fault()
    assert reset(check=True, **login)["changed"] and ct.init == 0
    answer = reset(**login)
    assert (answer["ready"], answer["action"], ct.sh(SHM_LISTING)) == (True, "started", listing), answer


@pytest.mark.parametrize("action", ["stop", "start"])
def test_a_lost_answer_is_found_and_not_sent_twice(node, ct, reset, login, action):
    if login:
        node.cluster.api.once("POST", action, "lose")
        node.cluster.api.resources_hook = lambda rows: [{**row, "status": "stopped"} for row in rows]
    node.proxmox_fault(lose_answer=action)
    answer = reset(restart="always", **login)
    assert answer["ready"] and kinds(node) == ["vzstop", "vzstart"], answer


@pytest.mark.parametrize("task", ["vzstop", "vzstart"])
def test_an_api_that_fails_about_a_task_that_it_has_accepted(node, ct, reset, task):
    listing = fill_shm(ct)
    hook(node, ct, "[ $2 != pre-stop ] || sleep 1")

    def fail(_method, path):
        if f":{task}:" in path:
            raise Refused(500, "got timeout")

    node.cluster.api.interceptors.append(fail)
    answer = reset(restart="always", **node.cluster.api.token())
    assert answer["ready"] and ct.sh(SHM_LISTING) == listing and kinds(node) == ["vzstop", "vzstart"], answer


def test_an_api_that_is_away_after_the_stop_only_delays_the_start(node, ct, reset):
    api = node.cluster.api
    for method, route in (("GET", "/status"), ("POST", "/start"), ("POST", "/start")):
        api.once(method, route, Refused(595, "Connection refused", body=False))
    assert reset(restart="always", **api.token())["ready"]


@pytest.mark.parametrize(
    ("number", "pipelining"), [(signal.SIGINT, True), (signal.SIGKILL, True), (signal.SIGKILL, False)]
)
def test_it_comes_back_when_ansible_is_interrupted(lab, node, ct, number, pipelining):
    listing, init = fill_shm(ct), ct.init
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
    assert ct.sh(SHM_LISTING) == listing and kinds(node) == ["vzstop", "vzstart"]


@pytest.mark.parametrize("then", ["nothing", "someone else", "reboot"])
def test_the_next_run_finishes_for_a_killed_worker_if_the_stop_is_still_ours(node, ct, reset, login, then):
    listing, init = fill_shm(ct), ct.init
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
        assert answer["reason"] == "container_stopped" and ct.init == 0 and PARKED in answer.warnings, answer
        answer = reset(start_stopped=True, **login)
    assert (answer["ready"], answer["action"], ct.sh(SHM_LISTING)) == (True, "started", listing), answer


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
    assert all(answer_of(run)["ready"] for run in runs) and kinds(node) == ["vzstop", "vzstart"] * 2


def test_ha_receipts_are_followed_to_the_real_state(node, ct, reset, login):
    state, listing = ct.put_under_ha(), fill_shm(ct)
    ct.plant("stuck")
    answer = reset(**login)
    assert answer["ready"] and ct.sh(SHM_LISTING) == listing, answer
    assert kinds(node) == ["hastop", "vzstop", "hastart", "vzstart"] and state.read_text() == '"started"'


def test_no_ha_stop_is_sent_under_a_lock(node, ct, reset, login):
    ct.put_under_ha()
    ct.configure("lock: backup")
    assert reset(restart="always", timeout=1, **login)["reason"] == "restart_unsafe" and node.tasks() == []


def test_nothing_is_verified_on_a_node_that_ha_has_left(lab, node, ct, reset, login):
    lab.node("pve2", gpus=2)
    ct.put_under_ha()
    node.proxmox_fault(ha_moves_to="pve2")
    answer = reset(restart="always", **login)
    assert (answer["reason"], answer["ready"]) == ("cannot_verify", False) and "node pve2" in answer["msg"], answer
    assert [gpu["used_mib"] for gpu in answer["gpus"]] == [None, None]


def test_the_boot_and_the_users_command_are_waited_for(node, reset, login):
    ct = node.container(200, systemd=True)
    ct.unit("slow", "/bin/sh -c 'sleep 2; touch /run/booted'", "Type=oneshot", enabled=True)
    assert reset(restart="always", **login)["ready"] and ct.path("/run/booted").exists()
    answer = reset(restart="always", boot_command="echo . >>/run/tries; [ $(wc -l </run/tries) = 3 ]", **login)
    assert answer["ready"] and ct.path("/run/tries").read_text() == ".\n" * 3, answer


def test_a_unit_that_takes_the_card_after_the_boot_is_respawning(node, reset):
    ct = node.container(200, systemd=True)
    job = ct.holder("job", imports=3)
    ct.unit("train", job.command, enabled=True)
    job.wait()
    answer = reset(restart="always")
    assert answer["reason"] == "respawning" and "train.service" in answer["msg"], answer


def test_memory_without_a_holder_gets_one_restart_and_no_second(node, ct, reset):
    login = node.cluster.api.token()
    ct.plant("unowned")
    assert reset(**login)["action"] == "restarted" and node.used() == [0, 0]
    with node.leak(gpu=1, mib=4096):
        first, second = reset(**login), reset(**login)
    assert (first["reason"], first["action"]) == ("unowned_memory", "restarted"), first
    assert (second["reason"], second["changed"]) == ("unowned_memory", False) and "--gpu-reset -i 1" in second["msg"]
    assert reset(**login)["ready"] and kinds(node) == ["vzstop", "vzstart"] * 2
    ct.plant("unowned")
    assert reset(**login)["ready"]


def test_memory_that_a_neighbour_may_own_causes_no_restart(node, ct, reset):
    node.container(201).plant("unowned")
    answer = reset()
    assert answer["reason"] == "unowned_memory" and "container 201" in answer["msg"] and node.tasks() == [], answer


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
        assert "PATH=" in seen and "TMPDIR" not in seen and "PROXMOX" not in seen


def test_a_ca_without_key_usage_under_python_3_13(node, ct):
    python = find_python(13, 14) or pytest.skip("needs Python 3.13")
    node.cluster.api = Api(node.cluster, ca_key_usage=False)

    def restart(**options):
        arguments = {"vmid": 200, "remote_restart": True, "shm": "discard", **node.cluster.api.token(), **options}
        return json.loads(
            subprocess.run(
                [python, "-B", "-m", "ansible_collections.cleanslate.gpu.plugins.modules.pct_gpu_reset"],
                input=json.dumps({"ANSIBLE_MODULE_ARGS": arguments}).encode(),
                env={"PYTHONPATH": f"{PROJECT}/collections:{sysconfig.get_path('purelib')}"},
                stdout=subprocess.PIPE,
            ).stdout
        )

    answer = restart()
    assert answer["reason"] == "api_error" and "key usage" in answer["message"] and "ACME" in answer["advice"]
    assert node.tasks() == []
    answer = restart(validate_certs=False)
    assert (answer["action"], answer["ready"], answer["verified"]) == ("restarted", False, False)
