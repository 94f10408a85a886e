# SPDX-License-Identifier: GPL-3.0-or-later
"""The signalling steps: end the jobs and leftovers that we may end, with what would bring them back."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence

from .._core import scripts
from .._core.aftermath import Lineage
from .._core.errors import Reason, Refusal
from .._core.holders import may_have_imported
from .._core.model import Observation, Process, ancestors
from .._core.outcome import Outcome
from .._core.policy import Policy, spared, targets
from .._core.programs import Service, service_of, units_of
from .._core.text import listing
from .._system import guest
from .._system.clock import Deadline
from .._system.holds import Hold
from .._system.signals import Pidfds
from .ending import Ending
from .observer import Observer
from .programs import Programs
from .request import ReleaseOptions
from .watch import Watch


class Release:
    """One round, for the jobs of one observation."""

    def __init__(
        self, observer: Observer, outcome: Outcome, policy: Policy, options: ReleaseOptions, seen: Observation
    ) -> None:
        self._observer = observer
        self._outcome = outcome
        self._options = options
        self._policy = policy
        self._seen = seen
        self._pidfds = Pidfds()
        self._ending = Ending(observer, outcome, self._pidfds)
        self.targets = targets(seen, policy)
        self._lineage = Lineage.of(seen, self.targets)
        self._programs = Programs(observer.system, outcome, seen, self.targets.jobs)
        self.survivors: set[tuple[int, int]] = set()
        self.had_grace = False

    def announce(self) -> None:
        """Say all that this round may end or stop, or refuse if that would take a spared job along."""
        outcome, seen, chosen = self._outcome, self._seen, self.targets
        staying = {process.pid: each.job for each in spared(seen, self._policy) for process in each.job.processes}
        own = {each.pid for each in (*chosen.owners, *chosen.rest, *chosen.launchers, *chosen.helpers)}
        for program in self._programs.pending:
            others = [each for each in program.takes_along if each.pid not in own and each.pid != program.main.pid]
            if victim := next((staying[each.pid] for each in others if each.pid in staying), None):
                message = f"{program} would take {victim} along, which is spared"
                raise Refusal(Reason.BUSY, message, "end one of them yourself, or let the reset end both")
            if others:
                when = "if the job does not exit cleanly" if program.left_if else "when the job ends"
                outcome.warn(f"systemd ends the other processes of {program.name} {when}: {listing(others)}")
                outcome.will_end(others, seen, f"by systemd, {when}")
            outcome.will_stop(program.manager, program.name, program.console.spelled(*program.start), done=False)
            outcome.will_end([program.main] if program.stops_itself else [], seen)
        outcome.will_end([*chosen.owners, *chosen.rest, *self._lineage.loops], seen)
        outcome.will_end(
            [*chosen.launchers, *chosen.helpers], seen, "unless it ends by itself, or goes on to other work"
        )
        outcome.will_end([each for each in seen.members if may_have_imported(each)], seen, "if the memory stays")
        self._warn_of_cron()

    def run(self, deadline: Deadline) -> None:
        with contextlib.closing(self._pidfds), contextlib.closing(self._programs):
            self._end_jobs(deadline)
            if self.survivors:
                return
            watch = Watch(self._observer, self._outcome, self._options, self._ending, self._programs, self._lineage)
            self.survivors = watch.run()
            if self._programs.failure:
                raise self._programs.failure

    def is_stuck(self, processes: Sequence[Process]) -> bool:
        """For check mode: watch, without a signal, processes that are dying already."""
        with contextlib.closing(self._pidfds):
            return bool(self._ending.await_exit(self._ending.take(processes), Deadline(0)))

    def _end_jobs(self, deadline: Deadline) -> None:
        ending, programs, loops = self._ending, self._programs, self._lineage.loops
        owners, rest = ending.take(self.targets.owners), self.targets.rest
        # A launcher kills the other ranks when the first one exits, and a loop begins its next run.
        served = Counter(parent.pid for owner in owners for parent in ancestors(owner, self._seen.processes))
        frozen = [each for each in self.targets.launchers if served[each.pid] > 1 or each in loops]
        others = programs.hold(frozen)
        with contextlib.closing(Hold(others, others)) as hold:
            if hold.missed:
                self._outcome.warn(
                    f"{listing(hold.missed)} could not be held: once a rank has exited, a launcher gives the others "
                    "only its own time limit (torchrun: 30 s), whatever gpu_reset_grace says"
                )
            if owners:
                grace = self._options.grace
                stalled = [job for job in self.targets.jobs if job.condition.quiet_seconds > grace]
                ending.give_grace(
                    owners, grace, stalled if self._options.hung_grace < grace else (), self._options.hung_grace
                )
                self.had_grace, deadline = True, Deadline(self._options.timeout)
                if not self._pidfds.alive(owners):
                    ending.notice_release()
            if owners or loops:
                rest = [
                    *rest,
                    *loops,
                    *self._lineage.late([*owners, *rest, *loops], self._observer.observe(reread=False)),
                ]
            rest = ending.take(each for each in rest if each.pid not in {owner.pid for owner in owners})
            ending.terminate(rest)
            ending.kill(owners)
        programs.thaw()
        for loop in loops:
            self._outcome.note("relaunch", f"{loop} would have started the job again")
        programs.stop_ended()
        ending.give_moment(rest, self._options.grace)
        ending.kill(rest)
        programs.stop_ended()
        stuck = ending.await_exit([*owners, *rest], deadline.within(self._options.release_wait))
        if not stuck:
            programs.quit_servers()
        self.survivors = {process.key for process in stuck}

    def _warn_of_cron(self) -> None:
        seen = self._seen
        crons = [each for each in seen.members if service_of(each) is Service.CRON]
        tables = ""
        with contextlib.suppress(OSError):
            tables = self._observer.system.call(guest.crontabs) if crons else ""
        for job in self.targets.jobs if crons else ():
            line = (job.head, *ancestors(job.head, seen.processes))
            by_cron = any(each in crons for each in line) or {"cron.service", "crond.service"} & set(units_of(job.head))
            if by_cron or any(scripts.mentions(tables, each.argv) for each in (job.head, *job.launchers)):
                self._outcome.warn(f"cron is left alone, and may start {job} again; see `crontab -l` and /etc/cron.d")
