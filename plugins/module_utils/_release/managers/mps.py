# SPDX-License-Identifier: GPL-3.0-or-later
"""The server of NVIDIA's multi-process service, once it has no clients. Its control daemon stays."""

from __future__ import annotations

import posixpath
from collections.abc import Callable

from ..._model.processes import Process
from ..._model.programs import Service, service_of
from .base import Console, ManagedProgram

_CONTROL = "nvidia-cuda-mps-control"


def recognises(parent: Process, child: Process) -> bool:  # noqa: ARG001
    return service_of(parent) is Service.MPS


def find(console: Console, main: Process) -> ManagedProgram | None:
    console.variables.update(console.own("CUDA_MPS_PIPE_DIRECTORY"))
    control = console.find(_CONTROL, posixpath.dirname(console.executable))
    start_again = console.spelled("sh", "-c", f"echo start_server -uid {main.uid or 0} | {_CONTROL}")
    return ManagedProgram("MPS", "the server", main, console, [control], str(main.inner_pids[0]), start_again)


def stop(program: ManagedProgram, reveal_exit: Callable[[], None]) -> bool:  # noqa: ARG001
    # `quit` would end the control daemon too, and later runs would go without MPS.
    program.console.tell(*program.control, feed=f"shutdown_server {program.handle}\n".encode())
    return True
