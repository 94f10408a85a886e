"""The lab of a molecule scenario: python -m lab molecule FOLDER HOLDER.

The command returns once the lab is up. The lab lives on in the background for as long as FOLDER/lab-ssh exists.
"""

import os
import shlex
import shutil
import sys
import time
from pathlib import Path

from .caches import plant_inductor
from .core import Lab

_LONGEST_LIFE_SECONDS = 4 * 3600  # in case nobody destroys it


def main():
    folder, holder = sys.argv[1:]
    reading_end, writing_end = os.pipe()
    if os.fork():
        os.close(writing_end)
        return 0 if os.read(reading_end, 1) else 1
    os.setsid()
    with Lab() as lab:
        container = lab.node("pve1", gpus=2).container(200)
        container.plant(holder)
        plant_inductor(container, "/tmp/torchinductor_root")
        container.sh("echo weights >/dev/shm/model")
        way_in = _write_way_in(lab, Path(folder))
        _leave_the_caller(writing_end)
        deadline = time.monotonic() + _LONGEST_LIFE_SECONDS
        while way_in.exists() and str(lab.directory) in way_in.read_text() and time.monotonic() < deadline:
            time.sleep(0.2)
    return 0


def _write_way_in(lab, folder):
    ssh = shutil.which("ssh", path=lab.environment()["PATH"])
    command = [ssh, "-F", f"{lab.directory}/ssh/config", "-o", f"ControlPath={lab.directory}/ssh/control"]
    way_in = folder / "lab-ssh"
    way_in.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    way_in.chmod(0o755)
    return way_in


def _leave_the_caller(writing_end):
    """Close the streams on whose end Ansible waits, and let the command return."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    os.write(writing_end, b"x")
