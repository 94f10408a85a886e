"""Whose card, whose holder, and what can be known at all."""

import pytest
from lab.api import Refused
from lab.containers import until


def test_a_neighbour_on_the_same_card_lives_and_is_named(node, ct, reset):
    theirs = node.container(2000).plant("job")
    ours = ct.plant("job")
    stuck = ct.plant("stuck")
    answer = reset()
    assert answer["failed"] is True, answer
    assert answer["reason"] == "foreign_holder", answer
    assert f"(pid {theirs.pid}, job) of container 2000" in answer["msg"]
    assert theirs.alive
    assert not ours.alive
    assert stuck.alive
    assert node.tasks() == []


def test_a_process_of_the_node_lives_and_is_named(node, ct, reset):
    theirs = node.plant("init_only")
    answer = reset()
    assert answer["reason"] == "foreign_holder"
    assert "the node itself" in answer["msg"]
    assert theirs.alive


def test_two_containers_that_share_a_card_are_both_ready_after_one_call(node, ct, reset):
    for container in (ct, node.container(201)):
        container.plant("zombie")
    answer = reset(vmid="200,201")
    assert [(row["ready"], row["action"]) for row in answer["containers"]] == [(True, "signalled")] * 2, answer


@pytest.mark.parametrize("style", ["dev", "raw", "hook"])
def test_only_the_containers_own_cards_are_judged(lab, style):
    node = lab.node(gpus=8)
    ct = node.container(200, gpus=[2, 5], style=style)
    ct.configure("[old-snapshot]", "dev9: /dev/nvidia0")
    ct.plant("zombie")
    busy = node.container(201, gpus=[0, 1, 3, 4, 6, 7]).plant("job")
    answer = node.call("pct_gpu_reset", vmid=200)
    assert answer["ready"], answer
    assert [gpu["index"] for gpu in answer["gpus"]] == [2, 5]
    assert busy.alive
    assert node.used() == [1024, 1024, 0, 1024, 1024, 0, 1024, 1024]


def test_a_container_cannot_hide_a_card_by_removing_its_device_node(node, verify):
    ct = node.container(200, privileged=True)
    ct.plant("job", gpus=[1])
    ct.sh("umount -l /dev/nvidia0; rm /dev/nvidia0")
    answer = verify()
    assert answer["reason"] == "dirty", answer
    assert [gpu["used_mib"] for gpu in answer["gpus"]] == [0, 1024]


@pytest.mark.parametrize(
    ("fault", "value", "expected"),
    [
        ("missing", 0, "Library Not Found"),
        ("init", 9, "Driver Not Loaded"),
        ("init", 18, "different versions"),
        ("hang", 1, "no answer within 3 s"),
        ("memory", 3, "shares the system's"),
        ("memory", 999, "Unknown Error"),
        ("mig", 1, "MIG"),
    ],
)
def test_an_unreadable_card_is_never_a_pass(node, ct, reset, verify, fault, value, expected):
    job = ct.plant("job")
    if fault == "missing":
        node.sh("mount --bind /dev/null /usr/lib/*-linux-gnu/libnvidia-ml.so.1")
    node.nvml_fault(fault, value)
    options = {"nvml_timeout": 3} if fault == "hang" else {}
    for answer in (reset(restart="always", **options), verify(**options)):
        assert answer["failed"] is True, answer
        assert answer["reason"] == "cannot_verify", answer
        assert answer["ready"] is False, answer
        assert expected in answer["msg"]
    assert job.alive
    assert node.tasks() == []


@pytest.mark.parametrize("kind", ["bystander", "monitor"])
def test_the_new_owner_of_a_listed_pid_lives(node, ct, reset, kind):
    orphan = ct.plant("orphan")
    innocent = ct.plant(kind)
    for gpu in node.gpus:
        node.charge(gpu, innocent.pid)
    assert reset()["ready"]
    assert innocent.alive
    assert not orphan.alive
    assert node.tasks() == []


def test_a_fork_with_no_memory_still_makes_the_card_dirty(node, ct, reset, verify):
    fork = ct.plant("mapped")
    until(lambda: node.used() == [0, 0])
    assert verify()["reason"] == "dirty"
    assert reset(live_jobs="fail")["ready"]
    assert not fork.alive


def test_an_idle_floor_passes_with_its_true_figure_unless_something_holds_the_card(node, ct, verify):
    node.nvml_fault("floor", 2)
    node.nvml_fault("utilisation", 100)
    answer = verify()
    assert answer["ready"], answer
    assert [gpu["used_mib"] for gpu in answer["gpus"]] == [2, 2]
    assert verify(tolerance_mib=1)["reason"] == "dirty"
    ct.plant("init_only")
    assert verify(tolerance_mib=100)["reason"] == "dirty"


@pytest.mark.parametrize(
    ("fault", "value", "expected"),
    [("lost", 1, "GPU is lost"), ("recovery", 2, "reboot the node"), ("fabric", 2, "fabric")],
)
def test_an_unfit_card_fails_and_causes_no_restart(node, ct, reset, verify, fault, value, expected):
    zombie = ct.plant("zombie", gpus=[0])
    node.nvml_fault(fault, value, gpu=1)
    for answer in (reset(ready_wait=0.2, restart="always"), verify(wait=0.2)):
        assert answer["reason"] == "gpu_unhealthy", answer
        assert expected in answer["msg"]
        assert answer["advice"]
    assert not zombie.alive
    assert node.tasks() == []


def test_a_neighbours_lost_card_is_not_our_trouble(node, verify):
    node.container(200, gpus=[0])
    node.nvml_fault("lost", gpu=1)
    node.nvml_fault("remap_pending", gpu=0)
    answer = verify()
    assert answer["ready"], answer
    assert "memory repairs" in answer.warnings


def test_a_lost_card_counts_once(node, ct, verify):
    node.nvml_fault("lost", gpu=1)
    assert "2 GPUs needed, and 1 of 2 free" in verify(need_gpus=2)["msg"]


def test_a_job_that_outlasts_its_signals_has_not_been_ended(ct, reset):
    stuck = ct.plant("stuck")
    zombie = ct.plant("zombie")
    ended = {job["pids"][0]["node_pid"]: job["ended"] for job in reset(restart="never")["jobs"]}
    assert ended == {stuck.pid: False, zombie.pid: True}


def test_fewer_cards_than_expected(ct, verify):
    assert "found 2 GPUs, but expect_gpus is 8" in verify(expect_gpus=8)["msg"]


@pytest.mark.parametrize(
    ("breakage", "expected"),
    [
        ("no uvm", "/dev/nvidia-uvm is missing"),
        (
            "plain uvm",
            "is a plain file, not a device inside the container; the config has `lxc.mount.entry: /dev/nvidia-uvm",
        ),
        ("stale major", "`lxc.cgroup2.devices.allow: c 511:* rwm`"),
        ("library", "libnvidia-ml is 580.178.04, but the node's driver is 590.44.01"),
    ],
)
def test_a_card_that_the_container_cannot_use(node, reset, verify, breakage, expected):
    ct = node.container(200, style="raw", privileged=True, start=False)
    if breakage == "no uvm":
        ct.unconfigure("lxc.mount.entry: /dev/nvidia-uvm")
    elif breakage == "plain uvm":
        node.path("/dev/nvidia-uvm").unlink()
    elif breakage == "stale major":
        ct.config.write_text(ct.config.read_text().replace("c 239:", "c 511:"))
    else:
        node.nvml_fault("newer_driver")
    ct.start()
    for answer in (reset(), verify()):
        assert answer["reason"] == "container_gpu_broken", answer
        assert expected in answer["msg"]
        assert answer["advice"]
    assert node.tasks() == []


def test_checks_without_their_means_are_reported_as_not_run(node, ct, reset, purge):
    assert {"name": "cuda_probe", "result": "not_run", "detail": "there is no libcuda"} in reset(cuda_probe=True)[
        "checks"
    ]
    ct.plant("zombie")
    ct.sh("mount -t tmpfs none /usr/local; mount -t tmpfs none /usr/bin")  # no Python, not even a shell
    answer = reset(cuda_probe=True)
    not_run = [check["name"] for check in answer["checks"] if check["result"] == "not_run"]
    assert answer["ready"], answer
    assert not_run == ["inside_reading", "cuda_probe"]
    assert not purge()["failed"]


def test_assert_waits_for_a_job_to_let_go(ct, verify):
    ct.plant("job", lifetime=2)
    assert verify(wait=60)["ready"]


def test_a_dead_mount_does_not_hang_the_scan(node, reset):
    ct = node.container(200, privileged=True)
    server = ct.dead_mount()
    reader = ct.plant("bystander", opens="/run/dead/file")
    jammed = ct.plant("jammed", mount="/run/dead")
    node.kill(server, "STOP")
    ct.plant("zombie")
    assert reset()["ready"]
    assert reader.alive
    assert jammed.alive


def test_without_a_vmid_the_modules_act_on_their_own_machine(node, ct):
    own = node.plant("job", gpus=[0])
    guest = ct.plant("job", gpus=[1])
    assert node.call("gpu_memory_assert", gpus=[0])["reason"] == "dirty"
    info = node.call("gpu_holder_info")
    assert not info["failed"]
    assert [(listed["pid"], listed["foreign"]) for listed in info["holders"]] == [
        (own.pid, False),
        (guest.pid, True),
    ]
    answer = node.call("gpu_release")
    assert answer["reason"] == "foreign_holder", answer
    assert not own.alive
    assert guest.alive
    assert node.call("gpu_memory_assert", gpus="0")["ready"]


@pytest.mark.parametrize(
    ("trouble", "cause", "cure"),
    [
        ("secret", "its secret is wrong", "pveum user token list ops@pve"),
        ("password", "wrong login", "api_password"),
        (
            "privilege",
            "lacks VM.PowerMgmt on /vms/200",
            "pveum acl modify /vms/200 --roles GpuReset --users ops@pve --tokens 'ops@pve!gpu'",
        ),
        ("certificate", "is not trusted", "ca_path"),
        ("down", "Connection refused", "systemctl status pveproxy"),
        ("forwarding", "answered 595", "pvecm status"),
    ],
)
def test_api_trouble_names_its_cause_and_cure(node, ct, reset, purge, trouble, cause, cure):
    api = node.cluster.api
    zombie = ct.plant("zombie")
    login = api.token(["VM.Audit"] if trouble == "privilege" else ["VM.Audit", "VM.PowerMgmt"])
    if trouble == "secret":
        login["api_token_secret"] = "not-the-secret"
    elif trouble == "password":
        login = {**api.token(identity="ops@pve"), "api_password": "not-the-password"}
    elif trouble == "certificate":
        del login["ca_path"]
    elif trouble == "down":
        api.close()
    for call in (reset, purge):
        if trouble == "forwarding":
            api.once("GET", "/status/current", Refused(595, "Connection refused", body=False))
        answer = call(**login)
        assert answer["reason"] == "api_error", answer
        assert cause in answer["message"]
        assert cure in answer["advice"]
        assert login.get("api_token_secret", login.get("api_password")) not in str(dict(answer))
    assert zombie.alive


def test_a_password_restarts_and_an_audit_token_only_looks(node, ct, reset, verify):
    ct.plant("stuck")
    assert reset(**node.cluster.api.token(identity="ops@pve"))["ready"]
    assert node.tasks() == [("vzstop", "ops@pve"), ("vzstart", "ops@pve")]
    assert verify(**node.cluster.api.token(["VM.Audit"]))["ready"]


def test_half_given_credentials_never_fall_back_to_root(ct, reset):
    zombie = ct.plant("zombie")
    answer = reset(environ={"PROXMOX_TOKEN_SECRET": "half-a-login"})
    assert answer["reason"] == "bad_input"
    assert "half-a-login" not in str(dict(answer))
    assert zombie.alive


def test_vmid_all_means_what_the_token_can_see(node, reset):
    ours, theirs = (node.container(200 + gpu, gpus=[gpu]).plant("zombie") for gpu in (0, 1))
    answer = reset(vmid="all", **node.cluster.api.token(path="/vms/200"))
    assert answer["ready"], answer
    assert not ours.alive
    assert theirs.alive
