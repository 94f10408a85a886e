# SPDX-License-Identifier: GPL-3.0-or-later
"""Watching jobs for a moment, to gather their signs and their Python stacks."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence

from .._linux import procfs
from .._model.jobs import Condition, Findings, Job, Kind
from .._model.observation import Observation
from .._model.processes import Process
from .._model.row_types import StackRow
from .._nvidia import channels
from .._nvidia.nvml import Nvml
from .._request.request import CardOptions
from .._target.target import Target
from . import notes, spy, stacks, states, totals, unused
from .signs import plain
from .watch import HELPERS, Baseline, JobWatch, Stacks

WATCH_SECONDS = 0.4
_MOST_STACKS = 64

_Family = tuple[Job, list[Process]]  # a job, and its processes with the descendants that count


class Diagnosis:
    """The end of a watch. It reads each job's signs and totals, and judges them with the note of the last look."""

    def __init__(self, seen: Observation, target: Target, nvml: Nvml, py_spy: bytes, options: CardOptions) -> None:
        self._seen = seen
        self._target = target
        self._nvml = nvml
        self._py_spy = py_spy
        self._options = options
        self.problem = ""  # why a stack is missing

    def of(self, jobs: Sequence[Job], baseline: Baseline | None, *, leaves_notes: bool) -> list[Findings]:
        """Return the findings of each job. The `baseline` must have been taken with these jobs in its observation."""
        table = self._seen.processes
        families = [(job, job.processes if job.cardless else table.with_descendants(job.processes)) for job in jobs]
        python_stacks = self._stacks(families)
        live = [(job, kin) for job, kin in families if job.live]
        watches = self._watch(live, baseline, python_stacks) if baseline else ()
        readings = [(watch, totals.read(watch)) for watch in watches]
        with notes.locked() if leaves_notes else contextlib.nullcontext(False) as may_write:
            judged = {id(watch.job): self._judge(watch, now, may_write=may_write) for watch, now in readings}
        return [
            judged.get(id(job), Findings())._replace(stacks=_stack_rows(job, kin, python_stacks))
            for job, kin in families
        ]

    def after_signal(self, jobs: Sequence[Job], baseline: Baseline) -> list[Findings]:
        """Return the findings of jobs that have had a signal.

        We judge their holders alone, because their launchers wait for exits that we hide, and some ranks may have gone.
        """
        table = self._seen.processes
        families = [(job, table.with_descendants(holder.process for holder in job.holders)) for job in jobs]
        python_stacks = self._stacks(families)
        return [
            Findings(
                states.condition_of(watch.signs._replace(ranks_elsewhere=0), self._options.hung_after),
                untimed_waits=watch.untimed_waits,
            )
            for watch in self._watch(families, baseline, python_stacks)
        ]

    def _stacks(self, families: Sequence[_Family]) -> Stacks:
        """Read the Python stacks of the jobs' processes. If there are too many, forks are the first to be left out."""
        processes = [process for job, kin in families for process in _worth_reading(job, kin)]
        wanted = sorted(processes, key=lambda process: process.forked)[:_MOST_STACKS]
        if not (self._py_spy and wanted):
            return {}
        python_stacks, problem = spy.read(self._target, self._py_spy, wanted)
        self.problem = self.problem or problem
        return python_stacks

    def _watch(self, families: Sequence[_Family], baseline: Baseline, python_stacks: Stacks) -> Iterator[JobWatch]:
        """Wait until the watch has lasted long enough, and then return what it shows of each job."""
        time.sleep(max(0.0, baseline.time + WATCH_SECONDS - time.monotonic()))
        loads = self._nvml.loads({minor for job, _members in families for minor in job.minors})
        return (JobWatch(self._seen, job, kin, baseline, loads, python_stacks) for job, kin in families)

    def _judge(self, watch: JobWatch, now: unused.Totals | None, *, may_write: bool) -> Findings:
        """Return the findings of one job. With `may_write`, leave a note for the next look."""
        job = watch.job
        signs = watch.signs
        driver = self._nvml.inventory().driver
        trusted = job.cardless or channels.is_measured(driver) or notes.has_seen_the_sign_change(driver)
        earlier = notes.load(job)
        note = unused.advanced(earlier, now, trusts_sign=trusted) if now else None
        condition = states.condition_of(signs, self._options.hung_after, note)
        if note and may_write and note is not earlier:
            notes.save(job, _with_stall(note, condition))
            if earlier and not trusted and channels.shows_work(earlier.totals.sign, note.totals.sign):
                notes.remember_that_the_sign_changes(driver)
        findings = _findings_of(watch, condition, _why_unproven(note, driver, trusted=trusted))
        return self._with_times(findings, note, job) if note else findings

    def _with_times(self, findings: Findings, note: unused.Note, job: Job) -> Findings:
        if note.card_idle_seconds is not None and not job.cardless:
            idles = note.card_idle_seconds >= self._options.idle_after
            findings = findings._replace(card_idle_seconds=int(note.card_idle_seconds), idles=idles)
        if note.unused_seconds is not None:
            findings = findings._replace(unused_seconds=int(note.unused_seconds))
        return findings


def _why_unproven(note: unused.Note | None, driver: str, *, trusted: bool) -> str:
    if note is None or note.totals.sign is None:
        return "its use of the cards cannot be read from its memory"
    if note.card_idle_seconds is None and not trusted:
        return f"its use of the cards is not measured until some job has been seen to work under driver {driver}"
    if note.card_idle_seconds is None:
        return "its use of the cards is measured from this look on"
    if note.unused_seconds is None and not note.totals.paused:
        return "the driver does not say whether an earlier kernel of it still runs"
    return ""


def _with_stall(note: unused.Note, condition: Condition) -> unused.Note:
    """Return the note with the time for which the job is proven to be stalled, which is None unless it is stuck."""
    stalled = max(condition.quiet_seconds, note.stalled_seconds or 0) if condition.is_stuck else None
    return note._replace(stalled_seconds=stalled)


def _findings_of(watch: JobWatch, condition: Condition, unproven: str) -> Findings:
    signs = watch.signs
    return Findings(
        condition,
        signs=plain(signs),
        unproven=unproven,
        untimed_waits=watch.untimed_waits,
        has_kernel=any(member.kernel for member in signs.members),
        serves=any(map(states.serves, signs.members)),
        missing_ranks=watch.missing_ranks,
        has_ranks_elsewhere=bool(signs.ranks_elsewhere),
        is_out_of_reach=watch.job.abandoned and watch.is_out_of_reach(),
    )


def _stack_rows(job: Job, kin: Sequence[Process], python_stacks: Stacks) -> tuple[StackRow, ...]:
    owners_first = sorted(kin, key=lambda process: process not in job.owners)
    return tuple(stacks.grouped(owners_first, python_stacks))


def _worth_reading(job: Job, kin: Sequence[Process]) -> list[Process]:
    """Return the processes of a job whose Python stacks are worth reading.

    That leaves out launchers, helpers, and a data loader's idle workers, of which there can be hundreds.
    """

    def is_idle_worker(process: Process) -> bool:
        polling = procfs.text(f"/proc/{process.pid}/wchan").startswith(("do_poll", "do_sys_poll", "poll_schedule"))
        return job.live and process.name == "pt_data_worker" and polling

    launchers = {launcher.pid for launcher in job.launchers}
    launchers |= {holder.process.pid for holder in job.holders if holder.kind is Kind.LAUNCHER}
    return [
        process
        for process in kin
        if process.python and not process.dying and process.pid not in launchers
        if not is_idle_worker(process) and not HELPERS.search(" ".join(process.argv))
    ]
