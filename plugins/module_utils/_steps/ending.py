# SPDX-License-Identifier: GPL-3.0-or-later
"""Ending a set of processes with the least force: SIGTERM, a grace, SIGKILL, and a watch on their exit."""

from __future__ import annotations

import contextlib
import re
import signal
from collections.abc import Iterable, Sequence

from .._core.model import Job, Process, Tree
from .._core.outcome import Outcome
from .._core.text import listing, spoken
from .._system import activity, caller
from .._system.clock import Deadline
from .._system.signals import Pidfds, is_dying
from .observer import Observer

_TICK = 0.02
_MOMENT_SECONDS = 1.0
_STUCK_SECONDS = 1.0
_WORKING_CPU_SECONDS = 0.001
_ANNOUNCE_AFTER = 0.5
_WRITE_SAMPLE_SECONDS = 0.25
_HANDLER_SECONDS = 0.2
_JUDGING_SECONDS = 0.3
MOST_STRETCH = 10


class Ending:
    def __init__(self, observer: Observer, outcome: Outcome, pidfds: Pidfds) -> None:
        self._observer = observer
        self._outcome = outcome
        self._pidfds = pidfds
        self._noticed = False

    def take(self, processes: Iterable[Process]) -> list[Process]:
        """Those that still are what was observed: the same process, and if it had a card, still with one."""
        taken = []
        for process in {process.key: process for process in processes}.values():
            if self._pidfds.take(process):
                now = self._observer.process(process.pid)
                if now and (now.dying or now.mapped or now.opened or not (process.mapped or process.opened)):
                    taken.append(process)
        return taken

    def terminate(self, processes: Sequence[Process]) -> None:
        self._send(processes, signal.SIGTERM)
        # A stopped process would keep it pending for ever. In any other, a second signal could wake a thread
        # that takes the first one away from the main thread, which alone runs Python's handlers.
        self._pidfds.send([each for each in processes if activity.is_stopped(each)], signal.SIGCONT)

    def give_grace(
        self, owners: Sequence[Process], grace: float, stalled: Sequence[Job] = (), hung_grace: float = 0
    ) -> None:
        """SIGTERM, and a wait for those that are handling it. A short one for `stalled` jobs, unless they wake."""
        saving = activity.Saving(self._with_descendants(owners))
        self.terminate(owners)
        deadline, short = Deadline(grace), Deadline(hung_grace)
        waiting = self._await_reaction(owners, deadline.within(_HANDLER_SECONDS if stalled else _ANNOUNCE_AFTER))
        if waiting and stalled:
            self._end_unless_woken(stalled, waiting, short, saving)
            waiting = self._await_reaction(waiting, Deadline(0))
        if waiting:
            self._outcome.waiting(f"waiting up to {grace:g} s for {listing(waiting)} to save and exit")
            self._await_saves(waiting, saving, deadline, grace)

    def _end_unless_woken(
        self, stalled: Sequence[Job], waiting: list[Process], short: Deadline, saving: activity.Saving
    ) -> None:
        """Each job is judged anew, over the time since its handler's brief run."""
        observer, pids = self._observer, {each.pid for each in waiting}
        stalled = [job for job in stalled if any(owner.pid in pids for owner in job.owners)]
        theirs = [owner for job in stalled for owner in job.owners if owner.pid in pids]
        baseline = observer.start_watch(observer.observe(reread=False))
        saving.goes_on(self._with_descendants(theirs))  # a line that the handler has logged is no sign of life
        if not self._await_reaction(theirs, Deadline(max(0, short.left - _JUDGING_SECONDS))):
            return
        now = observer.observe(reread=False)
        writes = saving.goes_on(self._with_descendants(theirs))
        jobs = [(job, old) for job in now.jobs for old in stalled if job.live and job.key <= old.key]
        found = observer.diagnosis(now).of([job for job, _ in jobs], baseline, signalled=True)
        self._await_reaction(theirs, short)
        for (job, old), (condition, _, _) in zip(jobs, found):
            if condition and condition.is_stuck and not writes:
                self._outcome.note(
                    "hung_grace",
                    f"{job} got only {short.seconds:g} s: it had been stalled for "
                    f"{spoken(old.condition.quiet_seconds)}, and SIGTERM did not wake it",
                )
                self.kill([owner for owner in theirs if owner.key in job.key])
            else:
                why = "it writes" if writes or not condition else condition.why
                self._outcome.note("woke", f"{job} was stalled, and gets the whole grace: after SIGTERM {why}")

    def give_moment(self, processes: Sequence[Process], grace: float) -> None:
        """After SIGTERM, for those that need no grace unless they write."""
        deadline = Deadline(_MOMENT_SECONDS)
        waiting = self._await_reaction(processes, deadline.within(_WRITE_SAMPLE_SECONDS))
        if waiting:
            self._await_saves(waiting, activity.Saving(self._with_descendants(waiting)), deadline, grace)

    def _await_saves(self, waiting: list[Process], saving: activity.Saving, deadline: Deadline, grace: float) -> None:
        """Until the deadline, which moves while they write."""
        first, quiet, stretched = deadline, min(grace, activity.QUIET_SECONDS), False
        limit = Deadline(grace * MOST_STRETCH)
        while waiting and not deadline.passed:
            waiting = self._await_reaction(waiting, deadline.within(_WRITE_SAMPLE_SECONDS))
            if waiting and saving.goes_on(self._with_descendants(waiting, fresh=True)) and deadline.left < quiet:
                deadline = limit.within(quiet)
            if waiting and not stretched and first.passed and not deadline.passed:
                stretched = True
                self._outcome.waiting(f"{listing(waiting)} is still writing; waiting up to {limit.seconds:g} s in all")

    def kill(self, processes: Sequence[Process]) -> None:
        remaining = [process for process in self._pidfds.alive(processes) if not is_dying(process)]
        unfinished = sorted(
            {
                file.path
                for process in remaining
                for file in activity.files_being_written(process)
                if file.descriptor not in (1, 2) and not re.match("/dev/(?!shm/)", file.path)
            }
        )
        if unfinished:
            self._outcome.warn(f"open for writing at the SIGKILL, so maybe incomplete: {listing(unfinished, 20)}")
        self._send(remaining, signal.SIGKILL)

    def await_exit(self, processes: Sequence[Process], deadline: Deadline) -> list[Process]:
        """Those that are stuck, or still working on their exit when the time is up."""
        alive = self._pidfds.alive(processes)
        deadline = Deadline(max(deadline.left, _STUCK_SECONDS))
        announced = False
        while alive and not deadline.passed:
            effort, used = activity.effort(alive), self._observer.used_mib()
            window, running = deadline.within(_STUCK_SECONDS), effort.running
            while alive and not window.passed:
                alive = self._pidfds.alive(alive, min(0.1, window.left))
                running = running or activity.effort(alive).running
            now = activity.effort(alive)
            moved = now.threads != effort.threads or now.cpu_seconds - effort.cpu_seconds >= _WORKING_CPU_SECONDS
            if alive and not (running or moved or self._observer.used_mib() != used):
                self._outcome.note("stuck", f"{listing(alive)} sleeps in the kernel and releases nothing")
                return alive
            if alive and not announced:
                announced = True
                self._outcome.waiting(f"waiting up to {deadline.seconds:.0f} s for {listing(alive)} to release memory")
        if alive:
            self._outcome.note("out_of_time", f"{listing(alive)} is still working on its exit")
        self.notice_release()
        return alive

    def notice_release(self) -> None:
        if not self._noticed and max(self._observer.used_mib(), default=0) <= self._observer.tolerance_mib:
            self._noticed = True
            self._outcome.note("released", "the memory is back")

    def _send(self, processes: Sequence[Process], number: signal.Signals) -> None:
        caller.require_present()
        living = [process for process in processes if not is_dying(process)]
        self._pidfds.send(living, number)
        if living:
            self._outcome.acted("signalled")
            self._outcome.note(number.name.lower(), f"{number.name} to {listing(living)}")

    def _await_reaction(self, processes: Sequence[Process], deadline: Deadline) -> list[Process]:
        """Until each has exited, is exiting or ignores SIGTERM. Returns the others."""
        waiting = [
            process
            for process in processes
            if not process.ignores_term and (process.catches_term or not process.is_an_init)
        ]
        while waiting := [process for process in waiting if not is_dying(process)]:
            caller.require_present()
            if deadline.passed:
                break
            waiting = self._pidfds.alive(waiting, min(_TICK, deadline.left))
        return waiting

    def _with_descendants(self, owners: Sequence[Process], *, fresh: bool = False) -> list[Process]:
        """A checkpoint is often written by a child."""
        seen = self._observer.observe(reread=False) if fresh else self._observer.latest
        return [*owners, *Tree(seen.processes).below(owners)]


def let_save(observer: Observer, owners: Sequence[Process], grace: float) -> None:
    """In a restart's worker, which has no NVML and nobody to tell."""
    with contextlib.closing(Pidfds()) as pidfds:
        ending = Ending(observer, Outcome("", None), pidfds)
        ending.give_grace([owner for owner in owners if pidfds.take(owner)], grace)
