# SPDX-License-Identifier: GPL-3.0-or-later
"""Packing a reset's modules in the background, from the moment that its playbook is read.

Ansible packs a module on first use, which takes about as long as running it, and keeps the result for the run.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.executor.module_common import modify_module

from ._payload import with_bytecode
from ._store import scratch_directory

_MODULES = Path(__file__).parents[1] / "modules"


def start(templar: Any) -> None:
    """Only saves time: whatever goes wrong here, each task packs its module as usual."""
    begun = scratch_directory() / "warm-up"
    if begun.exists() or (os.cpu_count() or 1) == 1:
        return
    begun.touch()
    gc.freeze()  # as Python advises before forking: else every task's fork goes through all of Ansible's objects
    if pid := os.fork():
        atexit.register(_end, pid)
        return
    try:
        gc.disable()
        null = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(null, standard)
        _pack("pct_gpu_reset", templar)
        os.nice(5)  # the first task may want this core; but no lower, as later tasks wait for these
        _pack("torchinductor_cache_purge", templar)
        _pack("gpu_memory_assert", templar)
    finally:
        os._exit(0)


def _end(pid: int) -> None:
    """A refused run is over before the packing, which would make Ansible's temporary directory anew."""
    with contextlib.suppress(ChildProcessError):
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _pack(module: str, templar: Any) -> None:
    with contextlib.suppress(Exception):
        packed: Any = modify_module(
            module_name=f"cleanslate.gpu.{module}",
            module_path=str(_MODULES / f"{module}.py"),
            module_args={},
            templar=templar,
            task_vars={"ansible_python_interpreter": sys.executable},
            module_compression=constants.config.get_config_value("DEFAULT_MODULE_COMPRESSION"),
        )
        with_bytecode(packed[0] if isinstance(packed, tuple) else packed.b_module_data)  # a tuple before 2.19
