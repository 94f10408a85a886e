# SPDX-License-Identifier: GPL-3.0-or-later
"""Signs that a process is still getting somewhere: writing a checkpoint, or working on its exit."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from .._core.model import Process
from . import procfs, syscalls

_BULK_BYTES = 1 << 16


class Writes(NamedTuple):
    files: frozenset[tuple[str, int]]  # path and position, without stdout and stderr
    written: int  # bytes, less what went to a log file on stdout or stderr
    dirtied: int  # bytes bound for a disk

    def advanced_from(self, earlier: Writes) -> bool:
        """Whether files were written in between. Logging alone does not count."""
        grown = self.written - earlier.written
        # A file that is opened and closed between two looks shows only in the counters.
        return (
            bool(self.files - earlier.files) or grown >= _BULK_BYTES or (grown > 0 and self.dirtied > earlier.dirtied)
        )


def writes(processes: Iterable[Process]) -> Writes:
    files: set[tuple[str, int]] = set()
    logs: dict[str, int] = {}
    written = dirtied = 0
    for process in processes:
        counters = procfs.fields(f"/proc/{process.pid}/io")
        written += int(counters.get("wchar", 0))
        dirtied += int(counters.get("write_bytes", 0))
        for descriptor, path, position in files_being_written(process):
            if descriptor in (1, 2):
                logs[path] = max(position, logs.get(path, 0))
            else:
                files.add((path, position))
    return Writes(frozenset(files), written - sum(logs.values()), dirtied)


def files_being_written(process: Process) -> list[tuple[int, str, int]]:
    """Descriptor, path and position of each regular file that is open for writing."""
    found = []
    for link, path in procfs.open_paths(process.thread):
        file = syscalls.identify(link)
        if not file or not stat.S_ISREG(file.mode) or path.endswith(" (deleted)"):
            continue
        info = procfs.fields(link.replace("/fd/", "/fdinfo/"))
        if int(info.get("flags", "0"), 8) & os.O_ACCMODE != os.O_RDONLY:
            found.append((int(link.rpartition("/")[2]), path, int(info.get("pos", 0))))
    return found


class Effort(NamedTuple):
    running: bool
    threads: int
    cpu_seconds: float


def effort(processes: Iterable[Process]) -> Effort:
    threads = [(process.pid, tid, thread) for process in processes for tid, thread in procfs.threads(process.pid)]
    return Effort(
        any(thread.state == "R" for _, _, thread in threads),
        len(threads),
        sum(procfs.cpu_seconds(*each) for each in threads),
    )


def thread_states(pid: int) -> list[str]:
    """A line for each thread: its state, and where in the kernel it sleeps."""
    return [
        f"{thread.name} pid {pid} thread {tid}: state {thread.state}, "
        f"waiting in {procfs.text(f'/proc/{pid}/task/{tid}/wchan') or 'an unknown place'}"
        for tid, thread in procfs.threads(pid)
    ]
