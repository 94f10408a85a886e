"""The case of ./dev gpu-test in which two containers share the card for one run, and NCCL really hangs."""

import os
import time
from pathlib import Path

from . import together

_VMIDS = (201, 202)
_ASK_NCCL = """import socket
service = socket.create_connection(("localhost", 28028))
service.sendall(b"verbose status\\n")
print(service.makefile().read())"""


def _record_nccl(rig, container, name):
    """With SIGNS=FOLDER, keep NCCL's answer as a fixture of the unit tests."""
    if folder := os.environ.get("SIGNS"):
        Path(folder, f"{name}.txt").write_text(container.run(rig.torch.python, "-c", _ASK_NCCL))


def two_containers_come_back_from_an_nccl_hang(rig):
    together.wire(rig.node)
    first, second = containers = [
        together.furnish(
            rig.torch.container(rig.node, vmid=vmid, privileged=True, lines=[*rig.devices, together.network(vmid)])
        )
        for vmid in _VMIDS
    ]
    try:
        _hang_and_come_back(rig, first, second)
    finally:
        for container in containers:
            print(together.log_of(container)[-300:])
            container.stop()


def _hang_and_come_back(rig, first, second):
    def play(playbook, **variables):
        return rig.play(playbook, vmid=list(_VMIDS), **variables)

    command = f"{rig.torch.python} -m torch.distributed.run --nproc-per-node=1 {together.TRAINER} nccl"
    limits = {"gpu_launch_retries": 1, "gpu_reset_idle_after": 8, "gpu_reset_grace": 5}
    assert play("relaunch.yml", gpu_launch_command=command, **together.LAUNCH, **limits)["reason"] == "launched"
    together.await_steps(first, second)
    for _ in range(2):
        assert play("watchdog.yml", show=False)["reason"] == "running"
    _record_nccl(rig, first, "healthy")

    together.befall(second, "hang")
    time.sleep(1)
    _record_nccl(rig, first, "rank_1_behind")
    assert play("gpu_status.yml")["jobs"][0]["missing_ranks"] == [1]

    silent = rig.node.pids_of(f"-u {together.TRAINER}")
    (silent,) = (pid for pid in silent if f"/{second.vmid}/" in rig.node.path(f"/proc/{pid}/cgroup").read_text())
    rig.node.kill(silent, "STOP")
    row = play("gpu_status.yml")
    _record_nccl(rig, first, "rank_1_silent")
    rig.node.kill(silent, "CONT")
    assert row["jobs"][0]["missing_ranks"] == [1]

    saved = int(first.sh("cat /home/alice/last.ckpt"))
    for _ in range(6):
        if play("watchdog.yml")["reason"] == "launched":
            break
        time.sleep(3)
    together.await_steps(first, second)
    assert all(f"resumed at {saved}\n" in together.log_of(container) for container in (first, second))
    print(f"  -> both parts resumed at step {saved}")
    play("gpu_runs.yml", gpu_run="train", gpu_run_state="stopped", show=False)
    assert not rig.node.pids_of(together.TRAINER)
