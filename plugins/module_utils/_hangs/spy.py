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
    """Return the processes' Python stacks by pid, and a text that says why some are missing, or is empty."""
    deadline = Deadline(_SECONDS)
    depth = len(procfs.namespace_pids(target.init)) - 1

    def dump(process: Process) -> tuple[Stack, ...] | str:
        """Return the stacks of one process, or why they could not be read."""
        # A zombie can be read only through a living thread.
        inner_pids = procfs.namespace_pids(process.thread)[depth:]
        problem = ""
        for _try in range(_TRIES if inner_pids else 0):
            if deadline.passed:
                break
            argv = ["/proc/self/fd/0", "dump", "--json", "--nonblocking", f"--pid={inner_pids[0]}"]
            try:
                result = target.run(argv, deadline.left, feed=program)
            except OSError as error:
                return str(error)
            if result.status == 0 and (python_stacks := stacks.parse(result.output)):
                return python_stacks
            problem = result.last_line
        return problem

    with ThreadPoolExecutor(min(16, 2 * (os.cpu_count() or 1))) as pool:
        results = dict(zip((process.pid for process in processes), pool.map(dump, processes)))
    stacks_by_pid = {pid: dumped for pid, dumped in results.items() if not isinstance(dumped, str)}
    problems = (dumped for dumped in results.values() if isinstance(dumped, str) and dumped)
    return stacks_by_pid, next(problems, "")
