# SPDX-License-Identifier: GPL-3.0-or-later
"""Signs that a process is still getting somewhere: writing a checkpoint, or working on its exit."""

from __future__ import annotations

import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.model import MIB, TICKS_PER_SECOND, Process
from . import procfs, syscalls

QUIET_SECONDS = 5.0
_BULK_BYTES = 1 << 16
_FLOWING_SECONDS = 30
_SHARED_MAPPING = re.compile(
    rb"^\S+ rw.s \S+ \S+ \d+ +(?!/dev/(?!shm/)|/dev/shm/(?:torch_|nccl-|cuda\.|sem\.))/.*(?<!\(deleted\))$",
    re.MULTILINE,
)


class _Counters(NamedTuple):
    written: int = 0  # bytes, to anything
    dirtied: int = 0  # bytes bound for a disk
    mapped: int = 0  # bytes of files in memory, while one is mapped for writing
    logged: int = 0  # bytes added to the files that were growing before the signal


class Saving:
    """Tells a checkpoint from a log that goes on as before. Made before the signal."""

    def __init__(self, processes: Sequence[Process]) -> None:
        files = [file for process in processes for file in files_being_written(process)]
        recently = time.time() - _FLOWING_SECONDS
        self._logs = {
            file.path for file in files if file.descriptor in (1, 2) or (file.position and file.modified > recently)
        }
        self._positions = {file.path: file.position for file in files}
        self._last = {process.key: _counters(process) for process in processes}
        self._recent: deque[tuple[float, _Counters]] = deque()

    def goes_on(self, processes: Sequence[Process]) -> bool:
        """Whether they have written more of a checkpoint since the last call."""
        positions = {file.path: file.position for process in processes for file in files_being_written(process)}
        moved = {path: at - self._positions.get(path, at) for path, at in positions.items()}
        now = {process.key: _counters(process) for process in processes}
        gains = [[max(0, new - old) for new, old in zip(each, self._last.get(key, each))] for key, each in now.items()]
        logged = sum(max(0, step) for path, step in moved.items() if path in self._logs)
        gained = _Counters(*map(sum, zip(*gains)))._replace(logged=logged)
        self._positions, self._last = positions, now
        self._recent.append((time.monotonic(), gained))
        while self._recent[0][0] < time.monotonic() - QUIET_SECONDS:
            self._recent.popleft()
        lately = _Counters(*map(sum, zip(*(each for _, each in self._recent))))
        # A file that is opened and closed between two looks shows only in the counters.
        bulk = lately.written >= MIB or (lately.written - lately.logged >= _BULK_BYTES and lately.dirtied > 0)
        through_memory = gained.mapped > 0 or gained.dirtied - gained.written >= _BULK_BYTES
        return (
            any(step for path, step in moved.items() if path not in self._logs)
            or (bulk and gained.written > 0)
            or through_memory
        )


def _counters(process: Process) -> _Counters:
    io, mapped = procfs.fields(f"/proc/{process.pid}/io"), 0
    if not process.unreadable and _SHARED_MAPPING.search(procfs.read(f"/proc/{process.thread}/maps")):
        status = procfs.fields(f"/proc/{process.thread}/status")
        mapped = sum(int(status.get(key, "0").split()[0]) << 10 for key in ("RssFile", "RssShmem"))
    return _Counters(int(io.get("wchar", 0)), int(io.get("write_bytes", 0)), mapped)


class OpenFile(NamedTuple):
    descriptor: int
    path: str
    position: int
    modified: int


def files_being_written(process: Process) -> list[OpenFile]:
    """The regular files that it has open for writing."""
    found = []
    for link, path in procfs.open_paths(process.thread):
        file = syscalls.identify(link)
        if not file or not stat.S_ISREG(file.mode) or path.endswith(" (deleted)"):
            continue
        info = procfs.fields(link.replace("/fd/", "/fdinfo/"))
        if int(info.get("flags", "0"), 8) & os.O_ACCMODE != os.O_RDONLY:
            found.append(OpenFile(int(link.rpartition("/")[2]), path, int(info.get("pos", 0)), file.modified))
    return found


class Work:
    """Which processes compute or move data."""

    def __init__(self, cpu_seconds: float) -> None:
        self._cpu_seconds = cpu_seconds
        self._marks: dict[tuple[int, int], tuple[float, int]] = {}

    def done_by(self, processes: Iterable[Process]) -> set[int]:
        """The pids of those that have used that much CPU time, or moved a MiB, since each was last named here."""
        found = set()
        for process in processes:
            whole, io = (
                procfs.parse_stat(procfs.read(f"/proc/{process.pid}/stat")),
                procfs.fields(f"/proc/{process.pid}/io"),
            )
            now = (
                whole.cpu_ticks / TICKS_PER_SECOND if whole else 0,
                int(io.get("rchar", 0)) + int(io.get("wchar", 0)),
            )
            cpu, moved = self._marks.setdefault(process.key, now)
            if now[0] - cpu >= self._cpu_seconds or now[1] - moved >= MIB or (whole and whole.state == "D"):
                found.add(process.pid)
                self._marks[process.key] = now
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


def is_stopped(process: Process) -> bool:
    return any(thread.state == "T" for _, thread in procfs.threads(process.pid))


def thread_states(pid: int) -> list[str]:
    """A line for each thread: its state, and where in the kernel it sleeps."""
    return [
        f"{thread.name} pid {pid} thread {tid}: state {thread.state}, "
        f"waiting in {procfs.text(f'/proc/{pid}/task/{tid}/wchan') or 'an unknown place'}"
        for tid, thread in procfs.threads(pid)
    ]
