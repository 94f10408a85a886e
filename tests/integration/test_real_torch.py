"""Opt-in, as it installs PyTorch and compiles for minutes: ./dev torch-test."""

import os
import re
import sys
import time

import pytest
from lab import extras, together
from lab.containers import until
from lab.real_torch import JOBS, Torch

pytestmark = pytest.mark.skipif("CLEANSLATE_TORCH" not in os.environ, reason="opt-in: ./dev torch-test")
HOLDING_COMPILER = """#!/bin/sh
case "$*" in *main.cpp*) touch /root/up-extension; while [ -e /root/hold ]; do sleep 0.1; done ;; esac
exec c++ "$@"
"""


@pytest.fixture(params=["2.13.0", "2.14.1"])
def torch(request):
    tools = extras.environment(f"torch-{request.param}", sys.executable, f"torch=={request.param}", "numpy", "ninja")
    return Torch(tools / "python")


@pytest.fixture
def rig(torch, lab):
    node = lab.node(gpus=2, binds=torch.directories)
    return torch, node, torch.container(node, sources=node.bound, privileged=True)


def test_the_purge_against_real_pytorch(rig):
    torch, node, container = rig
    torch.prove_purge(container, "cpu", lambda mode: node.call("torchinductor_cache_purge", vmid=200, purge=mode))


def test_a_run_can_start_after_one_was_ended_in_an_extensions_build(rig):
    torch, node, container = rig
    container.write("/root/c++", HOLDING_COMPILER, "755")
    container.sh("touch /root/hold")
    torch.start(container, JOBS, "extension")
    assert node.call("pct_gpu_reset", vmid=200, end_pattern="torch_jobs")["ready"]
    container.sh("rm /root/hold")
    until(lambda: not node.pids_of("ninja"), "the build's end")

    node.call("torchinductor_cache_purge", vmid=200, purge="if_corrupt")

    assert "built and loaded" in container.run("env", "HOME=/root", torch.python, JOBS, "extension")
    assert not node.call("torchinductor_cache_purge", vmid=200, purge="if_corrupt")["changed"]


def test_torchrun_on_two_nodes_resumes_after_a_hang_a_crash_and_a_reboot(torch, lab):
    nodes = [lab.node(name, gpus=2, binds=torch.directories) for name in ("pve1", "pve2")]
    together.wire(*nodes)
    first, second = containers = [
        together.furnish(torch.container(node, node.bound, vmid, lines=[together.network(vmid)]))
        for node, vmid in zip(nodes, (200, 201))
    ]

    def play(playbook, **variables):
        done = lab.play(playbook, inventory="pve1,pve2,", vmid="all", **variables)
        assert done.status == 0, done
        return done

    def trainers():
        return [len(node.pids_of(f"-u {together.TRAINER}")) for node in nodes]

    def checkpoint():
        return int(first.sh("cat /home/alice/last.ckpt"))

    def expect_a_resumption(attempt, playbook="watchdog.yml", **variables):
        saved = checkpoint()
        for _ in range(10):
            if play(playbook, **variables).rows[0]["runs"][0]["attempt"] == attempt:
                break
            time.sleep(2)
        together.await_steps(*containers)
        assert all(f"resumed at {saved}\n" in together.log_of(container) for container in containers)
        assert trainers() == [2, 2]

    command = f"{torch.python} -m torch.distributed.run --nproc-per-node=2 {together.TRAINER} gloo"
    limits = {"gpu_launch_retries": 3, "gpu_reset_idle_after": 6, "gpu_reset_grace": 3}
    play("relaunch.yml", gpu_launch_command=command, **together.LAUNCH, **limits)
    together.await_steps(*containers)
    for _ in range(3):
        assert play("watchdog.yml").rows[0]["reason"] == "running"

    together.befall(second, "hang")
    status = play("gpu_status.yml").output
    assert re.search(r"ranks 0-2 +train.py:\d+ in Torch.all_reduce -> all_reduce", status)
    assert re.search(r"rank 3 \(pve2/201\) +train.py:\d+ in hang -> Queue.get", status)
    expect_a_resumption(2)

    together.befall(second, "crash")
    until(lambda: trainers() == [0, 0], "all ranks to die")
    expect_a_resumption(3)

    second.stop()
    second.start()
    expect_a_resumption(4)

    play("gpu_runs.yml", gpu_run="train", gpu_run_state="stopped")
    attempts = play("watchdog.yml").rows[0]["runs"][0]["attempts"]
    assert [attempt["state"] for attempt in attempts] == ["stuck", "crashed", "interrupted", "ended"]
    assert "pve2/201" in attempts[1]["why"]
    assert [node.used() for node in nodes] == [[0, 0], [0, 0]]
    expect_a_resumption(5, "gpu_runs.yml", gpu_run="train", gpu_run_state="started")
