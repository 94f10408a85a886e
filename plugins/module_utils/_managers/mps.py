# SPDX-License-Identifier: GPL-3.0-or-later
"""The server of NVIDIA's multi-process service, once it has no clients."""

from __future__ import annotations

import posixpath

from .._core.model import Process
from .base import Console, Program

_CONTROL = "nvidia-cuda-mps-control"


def program_of(console: Console, main: Process) -> Program | None:
    console.variables.update(console.own("CUDA_MPS_PIPE_DIRECTORY"))
    control = console.find(_CONTROL, posixpath.dirname(console.executable))
    return Program("MPS", "the server", main, console, [control], [_CONTROL, "-d"], feed=b"quit\n", stops_itself=True)
