# SPDX-License-Identifier: GPL-3.0-or-later
"""Ending a set of processes with the least force: SIGTERM, a grace, SIGKILL, and a watch on their exit."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from .._linux import activity, caller
from .._linux.clock import Deadline
from .._linux.signals import Pidfds, is_dying
from .._model.jobs import Findings, Job, State
from .._model.processes import Process
from .._model.text import listing, spoken
from .._observation.observer import Observer
from .._outcome.outcome import Address, Outcome
from .._saves.saving import QUIET_SECONDS, OpenSaves, Saving

_TICK = 0.02
_MOMENT_SECONDS = 1.0
_STUCK_SECONDS = 1.0
_WORKING_CPU_SECONDS = 0.001
_BUSY_CPU_SECONDS = 0.05
_ANNOUNCE_AFTER = 0.5
_WRITE_SAMPLE_SECONDS = 0.25
_BETWEEN_FILES_SECONDS = 0.5
_HANDLER_SECONDS = 0.2
_JUDGING_SECONDS = 0.3
MOST_STRETCH = 10

Hook = Callable[[Sequence[Process]], None]


class Signaller:
    """Sends the signals of one round, each through a pidfd, and does the waits between them."""

    def __init__(self, observer: Observer, outcome: Outcome, grace: float, before_signal: Hook) -> None:
        self._observer = observer
        self._outcome = outcome
        self._grace = grace
        self._before_signal = before_signal
        self._pidfds = Pidfds()
        self._open_saves = OpenSaves()
        self._limit = Deadline(grace * MOST_STRETCH)
        self._noticed = False
        self._work = activity.Work(_BUSY_CPU_SECONDS)
        self._grace_left = Deadline(0)  # the grace of the jobs that have had SIGTERM
        self._only_spinning: set[int] = set()  # the pids of stalled jobs, whose CPU time is no work

    def close(self) -> None:
        self._pidfds.close()

    def take(self, processes: Iterable[Process]) -> list[Process]:
        """Open a pidfd for each process, and return the processes that are still what was observed.

        That means the same process, and if it had a card, that it still has one.
        """
        taken = []
        for process in {process.key: process for process in processes}.values():
            if self._pidfds.take(process):
                now = self._observer.process(process.pid)
                if now and (now.dying or now.mapped or now.opened or not (process.mapped or process.opened)):
                    taken.append(process)
        return taken

    def await_checkpoints(self, processes: Sequence[Process]) -> None:
        """Wait while any of the processes, or any descendant of theirs, writes a checkpoint."""
        if self._limit.passed or not self._open_saves.look(self._with_descendants(processes)):
            return
        # A checkpoint can be many files. A job that writes one after another for ever is ended between two files.
        settled = Deadline(_WRITE_SAMPLE_SECONDS)
        grace = Deadline(self._grace)
        announced = False
        for _poll in self._limit.polls(0.1):
            caller.require_present()
            paths = self._open_saves.look(self._with_descendants(processes, fresh=announced))
            if written := list(filter(self._open_saves.is_under_way, paths)):
                settled = grace.within(_BETWEEN_FILES_SECONDS)
                if not announced:
                    announced = True
                    self._outcome.waiting(
                        f"waiting up to {self._limit.left:.0f} s for {listing(written)} to be written"
                    )
            elif settled.passed:
                return

    def await_rest(self, processes: Sequence[Process]) -> None:
        """Wait, with no signal, until the processes have exited or done nothing for a moment, or the grace is over."""
        work = activity.Work(_BUSY_CPU_SECONDS)
        idle = Deadline(_MOMENT_SECONDS)
        for _poll in Deadline(self._grace).polls(0.1):
            caller.require_present()
            if all(map(is_dying, processes)) or idle.passed:
                return
            if work.done_by(processes):
                idle = Deadline(_MOMENT_SECONDS)

    def terminate(self, processes: Sequence[Process]) -> None:
        """Send SIGTERM, and warn of the files that it may cut."""
        if processes:
            unprepared = [process for process in processes if not (process.catches_term or process.ignores_term)]
            being_written = filter(self._open_saves.is_under_way, self._open_saves.look(processes))
            self._name_cut_files([*self._open_saves.look(unprepared), *being_written], "SIGTERM")
        self._send(processes, signal.SIGTERM)
        # A stopped process would keep SIGTERM pending for ever. No other process gets SIGCONT, because a second signal
        # could wake a thread that takes SIGTERM away from the main thread, which alone runs Python's handlers.
        self._pidfds.send([process for process in processes if activity.is_stopped(process)], signal.SIGCONT)

    def give_grace(
        self,
        owners: Sequence[Process],
        stalled: Sequence[Job] = (),
        hung_grace: float = 0,
        while_quiet: Hook = lambda _: None,
    ) -> None:
        """Send SIGTERM to the owners, and wait for the owners that handle it.

        A `stalled` job gets only `hung_grace` seconds, unless the signal wakes it. `while_quiet` is called again and
        again with the owners that we wait for, as long as they write nothing.
        """
        saving = Saving(self._with_descendants(owners), self._open_saves)
        self.terminate(owners)
        deadline = Deadline(self._grace)
        short = Deadline(hung_grace)
        if owners:
            self._grace_left = deadline
        self._only_spinning |= {process.pid for job in stalled for process in job.processes}
        handling = [owner for owner in owners if not _is_deaf(owner)]
        waiting = self._await_dying(handling, deadline.within(_HANDLER_SECONDS if stalled else _ANNOUNCE_AFTER))
        if waiting and stalled:
            self._end_unless_woken(stalled, waiting, short, saving)
            waiting = self._await_dying(waiting, Deadline(0))
        if waiting:
            self._outcome.waiting(f"waiting up to {self._grace:g} s for {listing(waiting)} to save and exit")
            self._await_saves(waiting, saving, deadline, while_quiet)
        deaf = [owner for owner in owners if _is_deaf(owner)]
        self._await_saves(deaf, saving, Deadline(min(self._grace, _MOMENT_SECONDS)))

    def give_moment(self, processes: Sequence[Process]) -> None:
        """Wait a moment after SIGTERM for processes that get no grace, and longer only if they write or compute."""
        deadline = Deadline(_MOMENT_SECONDS)
        waiting = self._await_dying(processes, deadline.within(_WRITE_SAMPLE_SECONDS))
        if waiting:
            self._await_saves(waiting, Saving(self._with_descendants(waiting), self._open_saves), deadline)

    def kill(self, processes: Sequence[Process]) -> None:
        remaining = [process for process in self._pidfds.alive(processes) if not is_dying(process)]
        self._name_cut_files(self._open_saves.look(remaining), "SIGKILL")
        self._send(remaining, signal.SIGKILL)

    def prepare_for_stop(self, processes: Sequence[Process]) -> None:
        """Wait for the processes' checkpoints, and name the files that the container's stop will cut all the same."""
        self.await_checkpoints(processes)
        self._name_cut_files(self._open_saves.look(processes), "restart")

    def _name_cut_files(self, paths: Iterable[str], cause: str) -> None:
        if cut := sorted(set(paths)):
            self._outcome.warn(f"open for writing at the {cause}, so maybe incomplete: {listing(cut, 20)}")

    def await_exit(self, processes: Sequence[Process], deadline: Deadline) -> list[Process]:
        """Wait for the processes to exit. Return those that are stuck, or still exiting when the time is up."""
        alive = self._pidfds.alive(processes)
        deadline = Deadline(max(deadline.left, _STUCK_SECONDS))
        announced = False
        while alive and not deadline.passed:
            alive, moves = self._watch_exit(alive, deadline.within(_STUCK_SECONDS))
            if alive and not moves:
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
        """Note in the timeline, once, that the cards' memory is back within the tolerance."""
        if not self._noticed and max(self._observer.used_mib(), default=0) <= self._observer.tolerance_mib:
            self._noticed = True
            self._outcome.note("released", "the memory is back")

    def _watch_exit(self, alive: list[Process], window: Deadline) -> tuple[list[Process], bool]:
        """Return the processes that outlast the window, and whether they or the cards' memory have moved in it."""
        before = activity.effort(alive)
        used = self._observer.used_mib()
        running = before.running
        while alive and not window.passed:
            alive = self._pidfds.alive(alive, min(0.1, window.left))
            running = running or activity.effort(alive).running
        now = activity.effort(alive)
        moved = now.threads != before.threads or now.cpu_seconds - before.cpu_seconds >= _WORKING_CPU_SECONDS
        return alive, running or moved or self._observer.used_mib() != used

    def _end_unless_woken(
        self, stalled: Sequence[Job], waiting: list[Process], short: Deadline, saving: Saving
    ) -> None:
        """Judge each stalled job anew, over the time since its handler's brief run. Kill it if it is still stalled."""
        observer = self._observer
        pids = {process.pid for process in waiting}
        owners = [owner for job in stalled for owner in job.owners if owner.pid in pids]
        baseline = observer.start_watch(observer.observe(reread=False))
        saving.goes_on(self._with_descendants(owners))  # a line that the handler has logged is no sign of life
        if not self._await_dying(owners, Deadline(max(0, short.left - _JUDGING_SECONDS))):
            return
        now = observer.observe(reread=False)
        writes = saving.goes_on(self._with_descendants(owners))
        jobs = [(job, old) for job in now.jobs for old in stalled if job.live and job.key <= old.key]
        new_findings = observer.diagnosis(now).after_signal([job for job, _old in jobs], baseline)
        self._await_dying(owners, short)
        for (job, old), findings in zip(jobs, new_findings):
            self._end_if_stalled(job, old, None if writes else findings, short.seconds)

    def _end_if_stalled(self, job: Job, before: Job, now: Findings | None, seconds: float) -> None:
        """Kill the job if the findings `now` show no change since the signal. `now` is None if the job writes."""
        condition = replace(job, findings=now or Findings()).condition
        waits = before.findings.untimed_waits
        sleeps_on = now and waits and now.untimed_waits == waits and condition.state is not State.WORKING
        if condition.is_stuck or sleeps_on:
            since = spoken(max(before.condition.quiet_seconds, before.findings.unused_seconds or 0))
            detail = f"{job} got only {seconds:g} s: it had done nothing for {since}, and SIGTERM did not wake it"
            self._outcome.note("hung_grace", detail)
            self.kill(job.owners)
        else:
            why = condition.why if now else "it writes"
            self._outcome.note("woke", f"{job} was stuck, and gets the whole grace: after SIGTERM {why}")

    def _await_saves(
        self, waiting: list[Process], saving: Saving, deadline: Deadline, while_quiet: Hook = lambda _: None
    ) -> None:
        """Wait until the `waiting` processes are dying, or until the deadline, which moves on while they write.

        The deadline also moves on while they compute, but then never beyond the grace.
        """
        first = deadline
        quiet = min(self._grace, QUIET_SECONDS)
        stretched = False
        while waiting and not deadline.passed:
            waiting = self._await_dying(waiting, deadline.within(_WRITE_SAMPLE_SECONDS))
            if not waiting:
                return
            processes = self._with_descendants(waiting, fresh=True)
            writes = saving.goes_on(processes)
            if not writes:
                while_quiet(waiting)
            if writes or self._work.done_by(processes) - self._only_spinning:
                most = self._limit if writes else self._grace_left
                deadline = max(deadline, most.within(quiet), key=lambda later: later.left)
            if not stretched and first.passed and not deadline.passed:
                stretched = True
                doing, left = ("writing", self._limit.left) if writes else ("at work", self._grace_left.left)
                self._outcome.waiting(f"{listing(waiting)} is still {doing}; waiting up to {left:.0f} s more")

    def _send(self, processes: Sequence[Process], number: signal.Signals) -> None:
        caller.require_present()
        living = [process for process in processes if not is_dying(process)]
        if living:
            self._before_signal(living)
            self._pidfds.send(living, number)
            self._outcome.acted("signalled")
            self._outcome.note(number.name.lower(), f"{number.name} to {listing(living)}")

    def _await_dying(self, processes: Sequence[Process], deadline: Deadline) -> list[Process]:
        """Wait until each process has exited or is exiting, or until the deadline.

        Return the processes that still live.
        """
        waiting = list(processes)
        while waiting := [process for process in waiting if not is_dying(process)]:
            caller.require_present()
            if deadline.passed:
                break
            waiting = self._pidfds.alive(waiting, min(_TICK, deadline.left))
        return waiting

    def _with_descendants(self, owners: Sequence[Process], *, fresh: bool = False) -> list[Process]:
        """Return the owners with their descendants, because a checkpoint is often written by a child."""
        seen = self._observer.observe(reread=False) if fresh else self._observer.latest
        return seen.processes.with_descendants(owners)


def _is_deaf(process: Process) -> bool:
    """Tell whether SIGTERM does not reach the process. It then gets its grace only while it writes or computes."""
    return process.ignores_term or (process.is_an_init and not process.catches_term)


def let_save(observer: Observer, owners: Sequence[Process], grace: float) -> None:
    """Give the owners their grace from a restart's worker, which has no NVML and nobody to tell."""
    with contextlib.closing(Signaller(observer, Outcome(Address("", None)), grace, lambda _: None)) as signaller:
        signaller.give_grace(signaller.take(owners))
