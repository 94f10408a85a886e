# SPDX-License-Identifier: GPL-3.0-or-later
"""Signs that a process is still getting somewhere: it computes, or works on its exit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._model.cards import MIB
from .._model.processes import TICKS_PER_SECOND, Process
from . import procfs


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
    """What the threads of some processes are doing."""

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
