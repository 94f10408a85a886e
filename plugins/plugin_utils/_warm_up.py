# SPDX-License-Identifier: GPL-3.0-or-later
"""Packing a run's later modules in the background while its first one runs.

Ansible packs a module on first use, which takes about as long as running it, and keeps the result for the run.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.executor.module_common import modify_module

from ._bundle import bundle
from ._store import scratch_directory

_MODULES = Path(__file__).parents[1] / "modules"


def start(modules: Sequence[str], templar: Any) -> None:
    """Only saves time: whatever goes wrong here, each task packs its module as usual."""
    directory = scratch_directory()
    if (os.cpu_count() or 1) == 1 or os.fork():
        return
    try:
        gc.disable()
        null = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(null, standard)
        bundle(["pynvml", "proxmoxer"])
        for module in modules:
            if directory.exists():  # the run may have ended
                _pack(module, templar)
    finally:
        os._exit(0)


def _pack(module: str, templar: Any) -> None:
    with contextlib.suppress(Exception):
        modify_module(
            module_name=f"cleanslate.gpu.{module}",
            module_path=str(_MODULES / f"{module}.py"),
            module_args={},
            templar=templar,
            task_vars={"ansible_python_interpreter": sys.executable},
            module_compression=constants.config.get_config_value("DEFAULT_MODULE_COMPRESSION"),
        )
