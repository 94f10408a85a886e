# SPDX-License-Identifier: GPL-3.0-or-later
"""Signalling through pidfds, so that a signal cannot reach a later owner of the pid."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
from collections.abc import Iterable

from .._model.processes import Process
from . import procfs
from .children import readable


class Pidfds:
    """The pidfds of the processes that we signal or wait for. Whoever makes this object must close it."""

    def __init__(self) -> None:
        self._pidfds: dict[tuple[int, int], int] = {}
        self._processes: dict[int, Process] = {}
        _least, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a job can have over 1,024 workers

    def take(self, process: Process) -> bool:
        """Open a pidfd for the process, and tell whether it is confirmed to name the process that was observed."""
        if process.key in self._pidfds:
            return True
        try:
            pidfd = os.pidfd_open(process.pid)
        except ProcessLookupError:
            return False
        now = procfs.stat(process.pid)
        if now is None or now.start != process.start:
            os.close(pidfd)
            return False
        self._pidfds[process.key] = pidfd
        self._processes[pidfd] = process
        return True

    def send(self, processes: Iterable[Process], number: int) -> None:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfds[process.key], number)

    def alive(self, processes: Iterable[Process], wait: float = 0.0) -> list[Process]:
        """Return the processes that have not exited, after waiting up to `wait` seconds for the first exit."""
        pidfds = [self._pidfds[process.key] for process in processes]
        gone = readable(pidfds, wait) if pidfds else set()
        return [self._processes[pidfd] for pidfd in pidfds if pidfd not in gone]

    def close(self) -> None:
        for pidfd in self._processes:
            os.close(pidfd)


def is_dying(process: Process) -> bool:
    return all(thread.dying for _tid, thread in procfs.threads(process.pid))


def is_alive(process: Process) -> bool:
    """Tell whether the process has a thread left, even if that thread is stuck in its exit."""
    now = procfs.stat(process.pid)
    return now is not None and now.start == process.start and next(procfs.threads(process.pid), None) is not None
