# SPDX-License-Identifier: GPL-3.0-or-later
"""The kernel's counters for each thread of a process, and since when a thread has slept."""

from __future__ import annotations

import os
import re
import signal
from pathlib import PurePosixPath
from typing import NamedTuple

from .._linux import procfs
from .._linux.clock import uptime
from .._model.processes import TICKS_PER_SECOND

# The signals by which a job is told to go on. SIGTERM and SIGINT only tell it to stop.
_CUES = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGIO, signal.SIGCONT, *range(35, 64))


class Times(NamedTuple):
    """Two moments of a thread, by the clocks of one core. A moment is 0 where the kernel does not give it."""

    ran: float = 0  # when the thread last ran
    load_updated: float = 0  # when its load was last worked out, which is as it falls asleep or later


class ThreadCounters(NamedTuple):
    """What the kernel has counted for one thread."""

    stat: procfs.Stat
    cpu_seconds: float
    wakes: int
    last: Times


class Counters(NamedTuple):
    """What the kernel has counted for one process."""

    threads: dict[int, ThreadCounters]
    moved: int
    takes_signals: bool


def counters_of(pid: int) -> Counters:
    threads = {}
    for tid, stat in procfs.threads(pid):
        schedule = procfs.read(f"/proc/{pid}/task/{tid}/sched")
        switches = re.search(rb"^voluntary_ctxt_switches:\s+(\d+)", procfs.read(f"/proc/{tid}/status"), re.MULTILINE)
        wakes = int(switches[1]) if switches else 0
        threads[tid] = ThreadCounters(stat, procfs.cpu_seconds(pid, tid, stat), wakes, _times(schedule))
    io = procfs.fields(f"/proc/{pid}/io")
    first = next(iter(threads.values()), None)  # all threads share their signal handlers
    takes_signals = first is not None and any(procfs.has_signal(first.stat.caught, number) for number in _CUES)
    return Counters(threads, int(io.get("rchar", 0)) + int(io.get("wchar", 0)), takes_signals)


def _times(schedule: bytes) -> Times:
    # The file begins with the thread's name, which is the job's own choice.
    ran = re.search(rb"\n-{40,}\nse\.exec_start +: +([\d.]+)\n", schedule)
    load_updated = re.search(rb"\nse\.avg\.last_update_time +: +(\d+)\n", schedule)
    return Times(float(ran[1]) / 1e3 if ran else 0, int(load_updated[1]) / 1e9 if load_updated else 0)


class SchedulerClocks:
    """The scheduler's clocks.

    Each core has its own and they drift apart, so we read the core where a thread last ran.
    """

    def __init__(self) -> None:
        self._now: dict[int, Times] = {}

    def asleep(self, pid: int, thread: ThreadCounters) -> float | None:
        """Return for how many seconds the thread has slept, or None if the kernel does not say."""
        core = thread.stat.core
        last = thread.last
        if core not in self._now:
            self._now[core] = _now_on(core)
        now = self._now[core]
        if last.ran and now.ran:
            seconds = now.ran - last.ran
        elif last.load_updated and now.load_updated:
            # Linux 6.12 and later may move a thread to another core as it falls asleep, and then forget when it ran.
            seconds = now.load_updated - last.load_updated - _throttled_seconds(pid)
        else:
            return None
        return round(max(0, min(seconds, uptime() - thread.stat.start / TICKS_PER_SECOND)), 1)


def _now_on(core: int) -> Times:
    """Move to a core for a moment, and return the present time by its clocks."""
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {core})
        return _times(procfs.read("/proc/thread-self/sched"))
    except OSError:
        return Times()
    finally:
        os.sched_setaffinity(0, allowed)


def _throttled_seconds(pid: int) -> float:
    """Return the most by which the process's clock of loads can be behind ours.

    That clock stands still while a CPU limit holds the process's cgroup, or a cgroup above it.
    """
    cgroup = PurePosixPath(procfs.cgroup(pid)[1])
    levels = (cgroup, *cgroup.parents)
    paths = (f"/sys/fs/cgroup{level}/{name}" for level in levels for name in ("cpu.stat", "cpu.stat.local"))
    statistics = b"".join(procfs.read(path) for path in paths)
    return sum(int(microseconds) for microseconds in re.findall(rb"throttled_usec (\d+)", statistics)) / 1e6
