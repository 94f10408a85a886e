# SPDX-License-Identifier: GPL-3.0-or-later
"""Watching jobs for a moment, to gather their signs and their Python stacks."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence

from .._linux import procfs
from .._model.jobs import Findings, Job, Kind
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


class Diagnosis:
    """Ends a watch: reads each job's signs and totals, and judges them together with the note of the last look."""

    def __init__(self, seen: Observation, target: Target, nvml: Nvml, py_spy: bytes, options: CardOptions) -> None:
        self._seen, self._target, self._nvml, self._py_spy = seen, target, nvml, py_spy
        self._options = options
        self.problem = ""  # why a stack is missing

    def of(self, jobs: Sequence[Job], baseline: Baseline | None, *, leaves_notes: bool) -> list[Findings]:
        """Return the findings of each job. The `baseline` must have been taken with these jobs in its observation."""
        table = self._seen.processes
        kin = [job.processes if job.cardless else table.with_descendants(job.processes) for job in jobs]
        found = self._stacks([each for job, members in zip(jobs, kin) for each in _worth_reading(job, members)])
        live = [(job, members) for job, members in zip(jobs, kin) if job.live]
        watches = self._watch(live, baseline, found) if baseline else ()
        readings = [(watch, totals.read(watch)) for watch in watches]
        with notes.locked() if leaves_notes else contextlib.nullcontext(False) as may_write:
            judged = {id(watch.job): self._judge(watch, now, may_write=may_write) for watch, now in readings}
        return [
            judged.get(id(job), Findings())._replace(stacks=_grouped(job, members, found))
            for job, members in zip(jobs, kin)
        ]

    def after_signal(self, jobs: Sequence[Job], baseline: Baseline) -> list[Findings]:
        """Judge the holders alone: their launchers wait for exits that we hide, and some ranks may have gone."""
        kin = [self._seen.processes.with_descendants(holder.process for holder in job.holders) for job in jobs]
        found = self._stacks([each for job, members in zip(jobs, kin) for each in _worth_reading(job, members)])
        return [
            Findings(
                states.judge(watch.signs._replace(ranks_elsewhere=0), self._options.hung_after),
                untimed_waits=watch.untimed_waits,
            )
            for watch in self._watch(list(zip(jobs, kin)), baseline, found)
        ]

    def _stacks(self, processes: Sequence[Process]) -> Stacks:
        wanted = sorted(processes, key=lambda each: each.forked)[:_MOST_STACKS]
        if not (self._py_spy and wanted):
            return {}
        found, problem = spy.read(self._target, self._py_spy, wanted)
        self.problem = self.problem or problem
        return found

    def _watch(
        self, jobs: Sequence[tuple[Job, list[Process]]], baseline: Baseline, found: Stacks
    ) -> Iterator[JobWatch]:
        time.sleep(max(0.0, baseline.time + WATCH_SECONDS - time.monotonic()))
        loads = self._nvml.loads({minor for job, _ in jobs for minor in job.minors})
        return (JobWatch(self._seen, job, kin, baseline, loads, found) for job, kin in jobs)

    def _judge(self, watch: JobWatch, now: unused.Totals | None, *, may_write: bool) -> Findings:
        job, signs = watch.job, watch.signs
        driver = self._nvml.inventory().driver
        trusted = job.cardless or channels.is_measured(driver) or notes.has_seen_the_sign_change(driver)
        earlier = notes.load(job)
        note = unused.advanced(earlier, now, trusts_sign=trusted) if now else None
        condition = states.judge(signs, self._options.hung_after, note)
        if note and may_write and note is not earlier:
            stalled = max(condition.quiet_seconds, note.stalled_seconds or 0) if condition.is_stuck else None
            notes.save(job, note._replace(stalled_seconds=stalled))
            if earlier and not trusted and channels.shows_work(earlier.totals.sign, note.totals.sign):
                notes.remember_that_the_sign_changes(driver)
        findings = Findings(
            condition,
            signs=plain(signs),
            unproven=_why_unproven(note, driver, trusted=trusted),
            untimed_waits=watch.untimed_waits,
            has_kernel=any(member.kernel for member in signs.members),
            serves=any(map(states.serves, signs.members)),
            missing_ranks=watch.missing_ranks,
            has_ranks_elsewhere=bool(signs.ranks_elsewhere),
            is_out_of_reach=job.abandoned and watch.is_out_of_reach(),
        )
        return self._with_times(findings, note, job) if note else findings

    def _with_times(self, findings: Findings, note: unused.Note, job: Job) -> Findings:
        if note.card_idle_seconds is not None and not job.cardless:
            idles = note.card_idle_seconds >= self._options.idle_after
            findings = findings._replace(card_idle_seconds=int(note.card_idle_seconds), idles=idles)
        return findings if note.unused_seconds is None else findings._replace(unused_seconds=int(note.unused_seconds))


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


def _grouped(job: Job, kin: Sequence[Process], found: Stacks) -> tuple[StackRow, ...]:
    return tuple(stacks.grouped(sorted(kin, key=lambda each: each not in job.owners), found))


def _worth_reading(job: Job, kin: Sequence[Process]) -> list[Process]:
    """Not the launchers, nor a loader's idle workers, of which there can be hundreds."""

    def is_idle_worker(process: Process) -> bool:
        polling = procfs.text(f"/proc/{process.pid}/wchan").startswith(("do_poll", "do_sys_poll", "poll_schedule"))
        return job.live and process.name == "pt_data_worker" and polling

    launchers = {each.pid for each in job.launchers} | {h.process.pid for h in job.holders if h.kind is Kind.LAUNCHER}
    return [
        each
        for each in kin
        if each.python and not each.dying and each.pid not in launchers and not is_idle_worker(each)
        if not HELPERS.search(" ".join(each.argv))
    ]
