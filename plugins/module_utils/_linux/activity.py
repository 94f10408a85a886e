# SPDX-License-Identifier: GPL-3.0-or-later
"""Signs that a process is still getting somewhere: it computes, or works on its exit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._model.cards import MIB
from .._model.processes import TICKS_PER_SECOND, Process
from . import procfs


class Work:
    """Follows processes over time, to tell which of them compute or move data."""

    def __init__(self, cpu_seconds: float) -> None:
        self._cpu_seconds = cpu_seconds
        # By process: its CPU seconds and its bytes moved, when it was first seen or last found to work.
        self._marks: dict[tuple[int, int], tuple[float, int]] = {}

    def done_by(self, processes: Iterable[Process]) -> set[int]:
        """Return the pids of the processes that have worked since they were first seen, or last returned.

        A process has worked if it has used `cpu_seconds` of CPU time or moved a MiB, or if it waits for a disk.
        """
        working = set()
        for process in processes:
            stat = procfs.parse_stat(procfs.read(f"/proc/{process.pid}/stat"))  # the sums of all threads
            io = procfs.fields(f"/proc/{process.pid}/io")
            cpu_seconds = stat.cpu_ticks / TICKS_PER_SECOND if stat else 0
            moved = int(io.get("rchar", 0)) + int(io.get("wchar", 0))
            cpu_before, moved_before = self._marks.setdefault(process.key, (cpu_seconds, moved))
            computes = cpu_seconds - cpu_before >= self._cpu_seconds
            if computes or moved - moved_before >= MIB or (stat and stat.state == "D"):
                working.add(process.pid)
                self._marks[process.key] = (cpu_seconds, moved)
        return working


class Effort(NamedTuple):
    """What the threads of some processes are doing."""

    running: bool
    threads: int
    cpu_seconds: float


def effort(processes: Iterable[Process]) -> Effort:
    threads = [(process.pid, tid, thread) for process in processes for tid, thread in procfs.threads(process.pid)]
    return Effort(
        running=any(thread.state == "R" for _pid, _tid, thread in threads),
        threads=len(threads),
        cpu_seconds=sum(procfs.cpu_seconds(pid, tid, thread) for pid, tid, thread in threads),
    )


def is_stopped(process: Process) -> bool:
    """Tell whether a signal such as SIGSTOP has stopped a thread of the process."""
    return any(thread.state == "T" for _tid, thread in procfs.threads(process.pid))


def thread_states(pid: int) -> list[str]:
    """Return a line for each thread of the process, with its state and the place in the kernel where it sleeps."""
    return [
        f"{thread.name} pid {pid} thread {tid}: state {thread.state}, "
        f"waiting in {procfs.text(f'/proc/{pid}/task/{tid}/wchan') or 'an unknown place'}"
        for tid, thread in procfs.threads(pid)
    ]
