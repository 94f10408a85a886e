# SPDX-License-Identifier: GPL-3.0-or-later
"""The signalling steps: end the jobs and leftovers that we may end, with what would bring them back."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Sequence

from .._hangs import wait_kinds, waits
from .._history.recorder import Recorder
from .._jobs import scripts
from .._jobs.holders import may_have_imported
from .._jobs.policy import Policy, spared
from .._jobs.recipients import recipients
from .._linux import activity
from .._linux.clock import Deadline
from .._linux.signals import is_alive
from .._linux.tracing import Tracer
from .._model.errors import Reason, Refusal
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import Service, service_of, units_of
from .._model.text import listing
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import ReleaseOptions
from .._target.files import crontabs
from .ancestry import Ancestry
from .manager_stops import ManagerStops
from .managers.base import ManagedProgram
from .relaunch_watch import RelaunchWatch
from .rest_of_runs import RestOfRuns
from .signaller import Signaller

_BLOCKED_SECONDS = 1.0
_BUSY_CPU_SECONDS = 0.05
_ON_ITS_JOB = (wait_kinds.ITSELF, wait_kinds.POLLS, wait_kinds.OUTSIDE)


class Release:
    """One round of signals, for the jobs of one observation."""

    def __init__(
        self, observer: Observer, outcome: Outcome, policy: Policy, options: ReleaseOptions, seen: Observation
    ) -> None:
        self._observer = observer
        self._outcome = outcome
        self._options = options
        self._policy = policy
        self._seen = seen
        self._record = Recorder(observer, outcome, policy.cause_to_end)
        self._signaller = Signaller(observer, outcome, options.grace, self._record.before_signal)
        self.recipients = recipients(seen, policy)
        self._ancestry = Ancestry.of(seen, self.recipients)
        self._stops = ManagerStops(
            observer.target,
            outcome,
            seen,
            [job for job in self.recipients.jobs if job.first.run not in self.recipients.runs],
        )
        self.survivors: set[tuple[int, int]] = set()
        self.had_grace = False

    def announce(self) -> None:
        """Say all that this round may end or stop. Refuse if stopping a program would take a spared job along."""
        outcome = self._outcome
        seen = self._seen
        chosen = self.recipients
        for program in self._stops.pending:
            self._announce_stop(program)
        outcome.will_end([*chosen.owners, *chosen.rest, *self._stops.servers, *self._ancestry.loops], seen)
        outcome.will_end([*chosen.starters, *chosen.companions], seen, "as part of the run")
        outcome.will_end(
            [*chosen.launchers, *chosen.helpers], seen, "unless it ends by itself, or goes on to other work"
        )
        outcome.will_end(
            [process for process in seen.members if may_have_imported(process)], seen, "if the memory stays"
        )
        self._warn_of_cron()

    def run(self, deadline: Deadline) -> None:
        with contextlib.closing(self._signaller), contextlib.closing(self._stops):
            rest_of_runs = RestOfRuns(self._observer, self._signaller, self.recipients, self._options)
            try:
                self._end_jobs_for_good(deadline)
            finally:
                self.survivors |= rest_of_runs.end()

    def _end_jobs_for_good(self, deadline: Deadline) -> None:
        self._record.before_signal(
            [holder.process for job in self.recipients.jobs if not job.live for holder in job.holders]
        )
        self._end_jobs(deadline)
        self._record.tell_owners()
        if self.survivors:
            return
        self.survivors = RelaunchWatch(
            self._observer, self._outcome, self._options, self._signaller, self._stops, self._ancestry
        ).run()
        if self._stops.failure:
            raise self._stops.failure

    def watch_for_stuck(self, processes: Sequence[Process]) -> bool:
        """Watch processes that are dying already, without a signal, and tell whether any of them is stuck."""
        with contextlib.closing(self._signaller):
            return bool(self._signaller.await_exit(self._signaller.take(processes), Deadline(0)))

    def _announce_stop(self, program: ManagedProgram) -> None:
        outcome = self._outcome
        seen = self._seen
        others = self._taken_along(program)
        staying = {process.pid: spare.job for spare in spared(seen, self._policy) for process in spare.job.processes}
        if victim := next((staying[other.pid] for other in others if other.pid in staying), None):
            message = f"{program} would take {victim} along, which is spared"
            raise Refusal(Reason.BUSY, message, "end one of them yourself, or let the reset end both")
        if others:
            when = program.takes_along_when
            outcome.warn(f"{program.manager} ends the other processes of {program.name} {when}: {listing(others)}")
            outcome.will_end(others, seen, f"by {program.manager}, {when}")
        outcome.will_stop(program.manager, program.name, program.start_again, done=False)

    def _taken_along(self, program: ManagedProgram) -> list[Process]:
        """Return the processes that a manager would end with its program, and that we do not end ourselves."""
        ours = {process.pid for process in (*self.recipients.processes, program.main)}
        return [process for process in program.takes_along if process.pid not in ours]

    def _end_jobs(self, deadline: Deadline) -> None:
        """End the jobs: wait for their checkpoints, give their owners the grace, and then end all the rest."""
        signaller = self._signaller
        stops = self._stops
        loops = self._ancestry.loops
        owners = signaller.take(self.recipients.owners)
        rest = self.recipients.rest
        taken_along = [process for program in stops.pending for process in self._taken_along(program)]
        stops.hide_exits()
        with contextlib.ExitStack() as stack:
            # A loop begins its next run when it learns of this run's exit, so we hide that exit.
            children_of_loops = [child for loop in loops for child in self._seen.processes.children(loop)]
            stack.enter_context(contextlib.closing(Tracer(stops.untraced(children_of_loops))))
            signaller.await_checkpoints([*self.recipients.processes, *taken_along])
            if taken_along:
                self._record.before_signal(taken_along, any_program=True)
            if owners:
                self._let_save(owners, children_of_loops)
                self.had_grace = True
                deadline = Deadline(self._options.timeout)
            if owners or loops:
                rest = [*rest, *loops]
                self._await_others(owners, rest)
                stack.enter_context(contextlib.closing(Tracer(stops.untraced(loops), freeze=True)))
                rest += self._ancestry.dependants_by_now([*owners, *rest], self._observer.observe(reread=False))
            rest = signaller.take(process for process in rest if process.pid not in {owner.pid for owner in owners})
            signaller.terminate(rest)
            signaller.kill(owners)
        for loop in loops:
            self._outcome.note("relaunch", f"{loop} would have started the job again")
        self._end_the_rest(owners, rest, deadline)

    def _let_save(self, owners: Sequence[Process], traced: Sequence[Process]) -> None:
        """Give the owners their grace. `traced` are the processes that have a tracer already.

        A launcher kills the other ranks when it learns of the first rank's exit, so we hide the ranks' exits.
        """
        options = self._options
        ranks = [rank for rank in self._sharing_a_launcher(owners) if rank not in traced]
        stalled = [
            job
            for job in self.recipients.jobs
            if options.grace > options.hung_grace and _cannot_save(job, options.grace)
        ]
        with contextlib.closing(Tracer(self._stops.untraced(ranks))) as tracer:
            if tracer.missed:
                self._outcome.warn(
                    f"{listing(tracer.missed)} could not be traced: once a rank has exited, a launcher gives the "
                    "others only its own time limit (torchrun: 30 s), whatever gpu_reset_grace says"
                )
            blocked = _BlockedRanks(self._seen, self.recipients.processes, tracer)
            self._signaller.give_grace(owners, stalled, options.hung_grace, blocked.reveal_exits_if_needed)
        if not any(map(is_alive, owners)):  # NVML can block while memory is being released
            self._signaller.notice_release()

    def _sharing_a_launcher(self, owners: Sequence[Process]) -> list[Process]:
        """Return the owners that are below a launcher which has more than one owner below it."""
        table = self._seen.processes
        owners_below = Counter(parent.pid for owner in owners for parent in table.ancestors(owner))
        launchers = [launcher for launcher in self.recipients.launchers if owners_below[launcher.pid] > 1]
        return [owner for owner in owners if any(parent in launchers for parent in table.ancestors(owner))]

    def _await_others(self, owners: Sequence[Process], rest: Sequence[Process]) -> None:
        """Let a worker finish the save that it was handed, and a parent inside a loop save what its ranks have sent."""
        loops = self._ancestry.loops
        table = self._seen.processes
        looped = [
            process for process in table.below(loops) if process in self.recipients.launchers and process not in loops
        ]
        self._signaller.await_rest(looped)
        now = self._observer.observe(reread=False)
        self._signaller.await_checkpoints([*rest, *self._ancestry.dependants_by_now([*owners, *rest], now)])

    def _end_the_rest(self, owners: Sequence[Process], rest: Sequence[Process], deadline: Deadline) -> None:
        signaller = self._signaller
        stops = self._stops
        stops.stop_ended()
        signaller.give_moment(rest)
        signaller.kill(rest)
        stops.stop_ended()
        stuck = signaller.await_exit([*owners, *rest], deadline.within(self._options.release_wait))
        if not stuck:
            stops.shut_servers_down()
        self.survivors = {process.key for process in stuck}

    def _warn_of_cron(self) -> None:
        seen = self._seen
        crons = [process for process in seen.members if service_of(process) is Service.CRON]
        if not crons:
            return
        tables = ""
        with contextlib.suppress(OSError):
            tables = self._observer.target.call(crontabs)
        for job in self.recipients.jobs:
            lineage = (job.head, *seen.processes.ancestors(job.head))
            by_cron = any(process in crons for process in lineage) or {"cron.service", "crond.service"} & set(
                units_of(job.head)
            )
            if by_cron or any(scripts.mentions(tables, process.argv) for process in (job.head, *job.launchers)):
                self._outcome.warn(f"cron is left alone, and may start {job} again; see `crontab -l` and /etc/cron.d")


def _cannot_save(job: Job, grace: float) -> bool:
    """Tell whether the job is so stuck that it would never read a flag that its handler of SIGTERM sets.

    A main thread that wakes now and then may still read such a flag.
    """
    sleeps = bool(job.findings.untimed_waits) and (job.findings.unused_seconds or 0) > grace
    return sleeps or job.condition.quiet_seconds > grace


class _BlockedRanks:
    """Reveals the hidden exits of ranks if the other ranks are blocked.

    A parent may turn to the next rank's shard only when the first rank has exited. Then it must learn of that exit.
    """

    def __init__(self, seen: Observation, job: Sequence[Process], tracer: Tracer) -> None:
        self._job = job
        self._tracer = tracer
        self._table = seen.processes
        self._work = activity.Work(_BUSY_CPU_SECONDS)
        self._last_sign = time.monotonic()

    def reveal_exits_if_needed(self, waiting: Sequence[Process]) -> None:
        if self._work.done_by(self._table.with_descendants(waiting)) or not all(map(self._is_blocked, waiting)):
            self._last_sign = time.monotonic()
        elif time.monotonic() - self._last_sign >= _BLOCKED_SECONDS:
            self._tracer.close()

    def _is_blocked(self, rank: Process) -> bool:
        call = waits.call_of(rank.pid, rank.pid)
        return call is not None and waits.Waits(self._job, ()).of(rank, call) in _ON_ITS_JOB
