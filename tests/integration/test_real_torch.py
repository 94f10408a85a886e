"""Opt-in, as it installs PyTorch and compiles for minutes: ./dev torch-test."""

import os
import sys

import pytest
from lab import extras
from lab.containers import until
from lab.real_torch import JOBS, Torch

pytestmark = pytest.mark.skipif("CLEANSLATE_TORCH" not in os.environ, reason="opt-in: ./dev torch-test")
HOLDING_COMPILER = """#!/bin/sh
case "$*" in *main.cpp*) touch /root/up-extension; while [ -e /root/hold ]; do sleep 0.1; done ;; esac
exec c++ "$@"
"""


@pytest.fixture(params=["2.13.0", "2.14.1"])
def rig(request, lab):
    tools = extras.environment(f"torch-{request.param}", sys.executable, f"torch=={request.param}", "numpy", "ninja")
    torch = Torch(tools / "python")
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
