# SPDX-License-Identifier: GPL-3.0-or-later
"""The kernel's counters for each thread of a process, and since when a thread has slept."""

from __future__ import annotations

import os
import re
import signal
from typing import NamedTuple

from .._core.model import TICKS_PER_SECOND
from . import procfs
from .clock import uptime


class ThreadCounters(NamedTuple):
    stat: procfs.Stat
    cpu_seconds: float
    wakes: int
    last_ran: float  # by its core's scheduler clock; 0 where the kernel does not say


class Counters(NamedTuple):
    threads: dict[int, ThreadCounters]
    moved: int
    alarm: bool


def counters_of(pid: int) -> Counters:
    threads = {}
    for tid, stat in procfs.threads(pid):
        schedule = procfs.read(f"/proc/{pid}/task/{tid}/sched")
        switches = re.search(rb"^voluntary_ctxt_switches:\s+(\d+)", procfs.read(f"/proc/{tid}/status"), re.MULTILINE)
        wakes = int(switches[1]) if switches else 0
        threads[tid] = ThreadCounters(stat, procfs.cpu_seconds(pid, tid, stat), wakes, _last_ran(schedule))
    io = procfs.fields(f"/proc/{pid}/io")
    alarm = any(procfs.has_signal(each.stat.caught, signal.SIGALRM) for each in threads.values())
    return Counters(threads, int(io.get("rchar", 0)) + int(io.get("wchar", 0)), alarm)


def _last_ran(schedule: bytes) -> float:
    # The file begins with the thread's name, which is the job's own choice.
    found = re.search(rb"\n-{40,}\nse\.exec_start +: +([\d.]+)\n", schedule)
    return float(found[1]) / 1000 if found else 0


class SchedulerClocks:
    """Each core has its own, and they drift apart. So the time is read on the core where a thread last ran."""

    def __init__(self) -> None:
        self._now: dict[int, float] = {}

    def asleep(self, thread: ThreadCounters) -> float | None:
        core = thread.stat.core
        if thread.last_ran and core not in self._now:
            self._now[core] = _now_on(core)
        if not thread.last_ran or not self._now[core]:
            return None
        age = uptime() - thread.stat.start / TICKS_PER_SECOND
        return round(max(0, min(self._now[core] - thread.last_ran, age)), 1)


def _now_on(core: int) -> float:
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {core})
        return _last_ran(procfs.read("/proc/thread-self/sched"))
    except OSError:
        return 0
    finally:
        os.sched_setaffinity(0, allowed)
