# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether anything in a container could start a job in the next moments."""

from __future__ import annotations

from collections.abc import Sequence

from .._linux.clock import uptime
from .._model.processes import TICKS_PER_SECOND, Process
from . import sampling
from .sampling import SchedulerClocks, ThreadCounters
from .waits import call_of

_MOST_PROCESSES = 50  # among more processes than this, some process will have run


def stirs(processes: Sequence[Process], seconds: float) -> bool:
    """Tell whether any of the processes has run within the last `seconds`.

    A loop that looks for the job at least that often will have done so.
    """
    clocks = SchedulerClocks()

    def has_stirred(pid: int, tid: int, thread: ThreadCounters) -> bool:
        if thread.stat.state != "S":
            return thread.stat.state not in "ZTt"
        if (clocks.asleep(pid, thread) or 0) > seconds:
            return False
        # A thread that has only just started and waits for an event will not stir before that event comes.
        call = call_of(pid, tid)
        is_new = uptime() - thread.stat.start / TICKS_PER_SECOND < seconds
        return not is_new or call is None or call.timed

    if len(processes) > _MOST_PROCESSES:
        return True
    return any(
        has_stirred(process.pid, tid, thread)
        for process in processes
        for tid, thread in sampling.counters_of(process.pid).threads.items()
    )
