"""The lab's own promises."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from lab.containers import until
from lab.toolbox import HERE

OWNER = """
import time
from lab.core import Lab
lab = Lab()
ct = lab.node(gpus=2).container(200)
ct.dead_mount()
ct.node.kill(ct.plant("stuck", mount="/run/dead").pid)
print(lab.directory, lab.cgroup, ct.node.pid, flush=True)
time.sleep(100)
"""
READINGS = """
import pynvml
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
v1, v2 = (pynvml.nvmlDeviceGetMemoryInfo(card, version).used >> 20 for version in (None, pynvml.nvmlMemory_v2))
print(v1, v2, *(client.pid for client in pynvml.nvmlDeviceGetComputeRunningProcesses(card)))
"""


def test_it_dies_with_its_owner_even_with_a_wedged_container():
    owner = subprocess.Popen([sys.executable, "-c", OWNER], cwd=HERE.parent, stdout=subprocess.PIPE, text=True)
    directory, cgroup, init = owner.stdout.readline().split()
    os.kill(owner.pid, signal.SIGKILL)
    owner.communicate()
    until(
        lambda: not any(Path(path).exists() for path in (directory, cgroup, f"/proc/{init}/root/etc")), "the clean-up"
    )


def test_the_stand_in_nvml_behaves_as_the_real_one_was_measured_to(node, ct):
    def read():
        return [int(word) for word in node.run("PYTHONPATH=/run/site", "python3", "-c", READINGS).split()]

    assert read() == [615, 0]
    ct.plant("init_only")
    assert read() == [619, 4]
    ct.plant("orphan", mib=1000)
    _, used, listed = read()
    assert used == 1004
    assert not node.is_alive(listed)
