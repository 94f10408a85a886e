# SPDX-License-Identifier: GPL-3.0-or-later
"""What has become of a launched run, and what the watchdog does about it."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from .._model.jobs import Job
from .._model.text import spoken
from .._runs.runs import FOR_A_RETRY, Exit, Run

EARNING_SECONDS = 3600
_KILLED = 128  # a shell adds the signal's number to it
_ASKED_TO_END = (_KILLED + signal.SIGINT, _KILLED + signal.SIGTERM)
# torchrun answers both signals with status 1, as it does a crash.
_SAYS_IT_WAS_ASKED = re.compile(r"SignalException: Process \d+ got signal: (2|15)\b|^KeyboardInterrupt$")


class Fate(Enum):
    """How a run stands."""

    RUNNING = "running"
    STUCK = "stuck"
    CRASHED = "crashed"
    FINISHED = "finished"
    ENDED = "ended"  # on purpose, or nobody knows how


class Standing(NamedTuple):
    """A run, with all that one look shows of it."""

    run: Run
    exit: Exit
    jobs: Sequence[Job]
    fate: Fate
    why: str

    @property
    def needs_a_retry(self) -> bool:
        return self.fate in (Fate.STUCK, Fate.CRASHED)

    def retries_used(self, now: float) -> int:
        """Return how many count against it. An hour of work earns them back."""
        idle = max((max(job.findings.unused_seconds or 0, job.condition.quiet_seconds) for job in self.jobs), default=0)
        until = now if self.exit.awaited or not self.exit.at else self.exit.at
        return 0 if until - self.run.started - idle >= EARNING_SECONDS else self.run.retries_used


def standing(run: Run, exit: Exit, jobs: Sequence[Job], *, same_boot: bool, idle_after: float) -> Standing:
    if run.ended_by == FOR_A_RETRY and same_boot:
        return Standing(run, exit, jobs, Fate.STUCK, "an earlier pass has begun to start it again")
    goes_on = exit.awaited or (not exit.status and any(job.live for job in jobs))  # it may be in the background
    if same_boot and goes_on and not run.ended_by:
        why = trouble(jobs, idle_after)
        return Standing(run, exit, jobs, Fate.STUCK if why else Fate.RUNNING, why or "it is running")
    return Standing(run, exit, jobs, *_ending(run, exit, same_boot=same_boot))


def trouble(jobs: Sequence[Job], idle_after: float) -> str:
    """Return why a run with these jobs is stuck. It is not while one of them works, or may be meant to wait."""
    live = [job for job in jobs if job.live]
    if jobs and not live and all(each.process.leader_dead for job in jobs for each in job.holders[:1]):
        return "its main thread has died, and its zombie holds the cards"
    if not live or not all(job.is_hung or _lies_unused(job, idle_after) for job in live):
        return ""
    if live[0].is_hung:
        return f"it has been hung for {spoken(live[0].condition.quiet_seconds)}"
    return f"it has left its cards unused for {spoken(live[0].findings.unused_seconds or 0)}"


def after_reading(found: Standing, log_tail: Sequence[str]) -> Standing:
    """Return the standing of a crashed run, once its last lines are known."""
    if found.exit.started and any(map(_SAYS_IT_WAS_ASKED.search, log_tail[-3:])):
        return found._replace(fate=Fate.ENDED, why=f"{found.why}, after SIGINT or SIGTERM")
    return found


def signal_name(status: int | None) -> str | None:
    return {_KILLED + each.value: each.name for each in signal.Signals}.get(status or 0)


def how_it_ended(exit: Exit) -> str:
    if not exit.started:
        return f"could not be started: {exit.complaint}" if exit.complaint else "was never started"
    if name := signal_name(exit.status):
        return f"was ended by {name}"
    return "ended, and left no status" if exit.status is None else f"exited with status {exit.status}"


def _lies_unused(job: Job, idle_after: float) -> bool:
    return job.is_unused_for(idle_after) and not (job.findings.serves or job.findings.has_ranks_elsewhere)


def _ending(run: Run, exit: Exit, *, same_boot: bool) -> tuple[Fate, str]:
    how = f"it {how_it_ended(exit)}"
    if run.ended_by and exit.status is None:
        return Fate.ENDED, "a reset has ended it"
    if run.ended_by:
        return Fate.ENDED, f"{how}, and a reset has ended or cleared it"
    if exit.status == 0 and not exit.signalled:
        return Fate.FINISHED, how
    if not same_boot:
        return Fate.ENDED, f"{how}; its container has been stopped since its start"
    on_purpose = exit.signalled or exit.status in _ASKED_TO_END or (exit.started and exit.status is None)
    return Fate.ENDED if on_purpose else Fate.CRASHED, how
