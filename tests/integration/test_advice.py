"""Advice leads somewhere: its own words are run, on each path, until the container is ready."""

import re
import shlex
import time
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.thorough

STATUS = "gpu_status.yml"
RESET = "reset_training_node.yml"
GATE = "prelaunch.yml"
FLEET = "reset_fleet.yml"
ON_NODE = ("node", "token")
EVERYWHERE = (*ON_NODE, "inside")


class Case(NamedTuple):
    playbook: str
    scene: object
    steps: list  # each reason in turn, with the words of its advice that are followed
    paths: tuple = ("node",)
    variables: str = ""


def hang(ct, **options):
    ct.plant("job", does="deadlock", **options)
    time.sleep(2)


def hung_beside_healthy(ct):
    ct.spared = ct.plant("job", does="serve", gpus=[0])
    hang(ct, gpus=[1])


def neighbours(ct):
    ct.spared = ct.node.container(201).plant("job")
    ct.node.container(202).plant("job"), ct.node.plant("job")


def unkillable_with_data(ct):
    ct.node.kill(ct.plant("stuck").pid), ct.sh("touch /dev/shm/model")


def left_down(ct):
    ct.node.proxmox_fault(start_fails="no")
    ct.node.call("pct_gpu_reset", vmid=200, restart="always")
    ct.node.proxmox_fault()


def enabled_unit(ct):
    job = ct.holder("job")
    ct.unit("train", job.command, enabled=True)
    job.wait()


def two_busy(ct):
    ct.plant("job", gpus=[0]), ct.node.container(201, gpus=[1]).plant("job")


def leak_beside_neighbour(ct):
    ct.node.container(201), ct.plant("unowned")


def claim(ct):
    ct.node.call("gpu_memory_assert", vmid=200, claim="ann", claim_seconds=25)


END_HUNG = f"{RESET} -e vmid=200 -e gpu_reset_live_jobs=end_hung"
CASES = {
    "leftover": Case(STATUS, lambda ct: ct.plant("zombie"), [("dirty", f"{RESET} -e vmid=200")], ON_NODE),
    "leftover inside": Case(STATUS, lambda ct: ct.plant("zombie"), [("dirty", RESET)], ("inside",)),
    "hung beside healthy": Case(STATUS, hung_beside_healthy, [("dirty", END_HUNG)], variables="gpu_reset_gpus=1"),
    "no free card": Case(GATE, hung_beside_healthy, [("busy", END_HUNG)], variables="gpu_reset_need_gpus=1"),
    "live": Case(GATE, lambda ct: ct.plant("job"), [("busy", "-e gpu_reset_live_jobs=end")], EVERYWHERE),
    "hung": Case(FLEET, hang, [("busy", "-e gpu_reset_live_jobs=end_hung")], EVERYWHERE),
    "several live": Case(
        FLEET,
        two_busy,
        [("busy", "-e gpu_reset_live_jobs=end"), ("busy", "-e gpu_reset_confirm=2")],
        variables="vmid=all",
    ),
    "claimed": Case(STATUS, claim, [("claimed", f"{GATE} -e vmid=200 -e gpu_reset_live_jobs=wait")]),
    "neighbours": Case(
        RESET, neighbours, [("foreign_holder", "-e gpu_reset_keep=container:node,container:201,container:202")], ON_NODE
    ),
    "restart": Case(GATE, unkillable_with_data, [("restart_needed", "-e gpu_reset_restart=if_needed")], ON_NODE),
    "restart from inside": Case(
        GATE,
        unkillable_with_data,
        [
            ("restart_needed", "-e gpu_reset_remote_restart=true -e gpu_reset_restart=if_needed"),
            ("restart_unsafe", "-e gpu_reset_shm=discard"),
        ],
        ("inside",),
    ),
    "restart by hand": Case(RESET, unkillable_with_data, [("restart_needed", "pct reboot 200")], ("ssh alone",)),
    "pending": Case(
        RESET,
        lambda ct: (ct.plant("stuck"), ct.configure("[pve:pending]", "memory: 64")),
        [("restart_unsafe", "-e gpu_reset_allow_pending=true")],
        ON_NODE,
    ),
    "shared leak": Case(RESET, leak_beside_neighbour, [("unowned_memory", "-e gpu_reset_restart=always")]),
    "floor": Case(
        RESET,
        lambda ct: ct.node.nvml_fault("floor", 34),
        [("unowned_memory", "gpu_reset_tolerance_mib: 34")],
        EVERYWHERE,
    ),
    "stopped": Case(RESET, lambda ct: ct.stop(), [("container_stopped", "-e gpu_reset_start_stopped=true")], ON_NODE),
    "stopped, by hand": Case(STATUS, lambda ct: ct.stop(), [("bad_input", "pct start 200")]),
    "left down": Case(STATUS, left_down, [("container_stopped", f"{RESET} -e vmid=200")], ON_NODE),
    "back at boot": Case(
        RESET, enabled_unit, [("respawning", "systemctl disable --now UNIT")], variables="gpu_reset_restart=always"
    ),
}


@pytest.mark.parametrize(("name", "path"), [(name, path) for name, case in CASES.items() for path in case.paths])
def test_following_it_ends_in_ready(lab, node, name, path):
    case = CASES[name]
    ct = node.container(200, systemd=name == "back at boot")
    token = node.cluster.api.token() if path in ("token", "inside") else {}
    common = {"gpu_reset_hung_after": 1, "gpu_reset_cuda_probe": False}
    common |= {f"gpu_reset_{option}": value for option, value in token.items()}
    common |= (
        {"vmid": 200} if path in ON_NODE else {"inventory": {ct.name: ct.open_ssh()}, "gpu_reset_via": "container"}
    )
    typed = ["-e", case.variables] * bool(case.variables)
    case.scene(ct)

    for reason, words in case.steps:
        play = lab.play(case.playbook, *typed, **common)
        said = play.report["error"] or play.rows[0]
        assert said["reason"] == reason, play
        assert words in said["advice"], play
        flags = [f"-e{name}={value}" for name, value in re.findall(r"(\w+)(?:=|: )([\w:,]+)", words)]
        if words.split()[0].endswith(".yml"):
            lab.play(words.split()[0], *flags, **common)
        elif words.startswith("pct"):
            node.run(*shlex.split(words))
        elif words.startswith("systemctl"):
            ct.sh(words.replace("UNIT", "train"))
        else:
            typed += flags

    done = lab.play(case.playbook, *typed, **common)
    assert done.status == 0, done
    assert all(row["ready"] for row in done.rows)
    assert not hasattr(ct, "spared") or ct.spared.alive
