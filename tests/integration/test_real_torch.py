"""Opt-in, as it installs PyTorch and compiles for minutes: ./dev torch-test."""

import os
import subprocess
import sys

import pytest
from lab.real_torch import Torch
from lab.toolbox import PROJECT


@pytest.mark.skipif("CLEANSLATE_TORCH" not in os.environ, reason="opt-in: ./dev torch-test")
def test_the_purge_against_real_pytorch(lab):
    python = os.environ.get("TORCH_PYTHON") or PROJECT / ".dev/torch/bin/python"
    if "TORCH_PYTHON" not in os.environ and not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "torch==2.13.0", "numpy"], check=True)
    torch = Torch(python)
    node = lab.node(gpus=2, binds=torch.directories)
    container = torch.container(node, sources=node.bound, privileged=True)

    torch.prove_purge(container, "cpu", lambda mode: node.call("torchinductor_cache_purge", vmid=200, purge=mode))
