# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether anything in a container could start a job in the next moments."""

from __future__ import annotations

from collections.abc import Sequence

from .._linux.clock import uptime
from .._model.processes import TICKS_PER_SECOND, Process
from . import sampling
from .sampling import SchedulerClocks, ThreadCounters
from .waits import call_of

_MOST_PROCESSES = 50  # among more, one will stir


def stirs(processes: Sequence[Process], seconds: float) -> bool:
    """Tell whether any has run within the last `seconds`, as a loop has that looks for the job at least that often."""
    clocks = SchedulerClocks()

    def has_stirred(pid: int, tid: int, thread: ThreadCounters) -> bool:
        if thread.stat.state != "S":
            return thread.stat.state not in "ZTt"
        if (clocks.asleep(pid, thread) or 0) > seconds:
            return False
        # One that has only just started and waits for an event will stir when that comes.
        call, is_new = call_of(pid, tid), uptime() - thread.stat.start / TICKS_PER_SECOND < seconds
        return not is_new or call is None or call.timed

    threads = ((each.pid, *pair) for each in processes for pair in sampling.counters_of(each.pid).threads.items())
    return len(processes) > _MOST_PROCESSES or any(has_stirred(*thread) for thread in threads)
