"""What we stop comes back, with its own data; and nothing is stopped that a restart cannot help."""

import json
import os
import signal
import subprocess
import threading

import pytest
from lab.containers import until
from lab.nodes import answer_of
from lab.released import released

PARKED = "/run/cleanslate-gpu/shm-200"
JOURNAL = "/var/lib/cleanslate-gpu/journal/200.json"
RESET = "reset_training_node.yml"


def kinds(node):
    return [kind for kind, _ in node.tasks()]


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
    holder, leak = ct.plant("job"), node.leak(gpu=0, mib=4096)
    threading.Thread(target=lambda: (until(lambda: not holder.alive), threading.Timer(4, leak.close).start())).start()
    answer = reset()
    assert (answer["ready"], answer["action"]) == (True, "signalled"), answer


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
        old = {**{key: now[key] for key in released("journal")}, "after": now["known"][-1]}
        node.path(JOURNAL).write_text(json.dumps(old))

    (row,) = node.call("gpu_holder_info", vmid="all")["containers"]
    assert (row["reason"], row["skipped"]) == ("container_stopped", False)
    answer = reset(vmid="all")
    assert (answer["ready"], answer["action"]) == (True, "started"), answer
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
    assert (answer["ready"], answer["action"]) == (True, "restarted"), answer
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
    options = {"remote_restart": True, "shm": "discard", "timeout": 5, "_role": {"remote": True}}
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


def test_a_connection_that_goes_silent_is_an_unreachable_row(lab, node, ct):
    ct.plant("job", on_term="save:600")

    def fall_silent():
        until(ct.path("/root/checkpoint").exists, "the SIGTERM")
        node.kill(" ".join(map(str, node.pids_of("sshd"))), "STOP")

    threading.Thread(target=fall_silent).start()
    play = lab.play(RESET, "--timeout", "3", vmid=200, gpu_reset_grace=500)
    assert (play.status, play.row["state"]) == (2, "unreachable"), play


def test_without_requests_the_advice_is_one_line(node, ct):
    node.write("/run/bare/requests.py", "raise ImportError('no requests')")
    login = node.cluster.api.token()
    answer = answer_of(
        node.start_module("gpu_holder_info", source="/run/bare:/run/project/collections", vmid=200, **login)
    )
    assert answer["advice"] == "on the node: apt install python3-requests"
