# SPDX-License-Identifier: GPL-3.0-or-later
"""Running py-spy inside a container, from memory: it pauses nothing, reads no variables and leaves no file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .._linux import procfs
from .._linux.clock import Deadline
from .._model.processes import Process
from .._target.target import Target
from . import stacks
from .stacks import Stack

_SECONDS = 3
_TRIES = 3  # a busy interpreter changes under the reader


def read(target: Target, program: bytes, processes: Sequence[Process]) -> tuple[dict[int, tuple[Stack, ...]], str]:
    """The stacks by pid, and why some are missing."""
    deadline, depth = Deadline(_SECONDS), len(procfs.namespace_pids(target.init)) - 1

    def dump(process: Process) -> tuple[Stack, ...] | str:
        # A zombie can be read only through a living thread.
        inner, problem = procfs.namespace_pids(process.thread)[depth:], ""
        for _ in range(_TRIES if inner else 0):
            if deadline.passed:
                break
            argv = ["/proc/self/fd/0", "dump", "--json", "--nonblocking", f"--pid={inner[0]}"]
            try:
                ran = target.run(argv, deadline.left, feed=program)
            except OSError as error:
                return str(error)
            if ran.status == 0 and (found := stacks.parse(ran.output)):
                return found
            problem = ran.last_line
        return problem

    with ThreadPoolExecutor(min(16, 2 * (os.cpu_count() or 1))) as pool:
        results = dict(zip((process.pid for process in processes), pool.map(dump, processes)))
    found = {pid: result for pid, result in results.items() if not isinstance(result, str)}
    return found, next((result for result in results.values() if isinstance(result, str) and result), "")
