# SPDX-License-Identifier: GPL-3.0-or-later
"""The signalling steps: end the jobs and leftovers that we may end, and see that they stay gone."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence
from dataclasses import replace

from .._caches import places
from .._core import launchers
from .._core.errors import Reason, Refusal
from .._core.launchers import Lineage, Relaunch
from .._core.model import Kind, Observation, Process, ancestors, descendants
from .._core.outcome import Outcome
from .._core.policy import Policy, doomed, protected, spared, victims
from .._system import evidence, procfs, state
from .._system.clock import Deadline
from .._system.guest import System
from .._system.paths import NOBODY
from .._system.scan import read_each
from .._system.signals import Pidfds
from .ending import Ending
from .observer import Observer
from .request import ReleaseOptions
from .units import Units

_MOST_ROUNDS = 6
_LAUNCHER_WATCH_SECONDS = 2.0
_SERVICE_WATCH_SECONDS = 0.5


def record(outcome: Outcome, system: System, seen: Observation, *, store: bool) -> None:
    """Keep what the next step destroys: the evidence, and where the jobs had their caches."""
    if outcome.evidence is not None:
        return
    outcome.evidence = evidence.gather(seen, system)
    holders, ids = {holder.process.thread: holder.process for holder in seen.ours}, system.id_map()

    def caches_of(tid: int) -> list[places.Place]:
        cwd, uid = procfs.link(f"/proc/{tid}/cwd"), procfs.inner_uid(procfs.uid(tid), ids)
        # vLLM's workers overwrite their command line, so the server above them is read too.
        commands = [process.argv for process in (holders[tid], *ancestors(holders[tid], seen.processes))]
        found = [*places.of_environment(procfs.environment(tid), cwd), *places.of_commands(commands, cwd)]
        return [place._replace(uid=NOBODY if uid is None else uid) for place in found]

    found, _ = read_each([tid for tid, process in holders.items() if not process.unreadable], caches_of)
    outcome.handover.job_caches = sorted({place.encoded() for each in found.values() for place in each})
    if store and os.geteuid() == 0:
        try:
            outcome.evidence_file = state.add_to_history(seen.vmid, outcome.evidence)
        except OSError as error:
            outcome.warn(f"the evidence could not be stored on the node: {error}")


class Release:
    def __init__(
        self, observer: Observer, outcome: Outcome, policy: Policy, options: ReleaseOptions, deadline: Deadline
    ) -> None:
        self._observer = observer
        self._outcome = outcome
        self._policy = policy
        self._options = options
        self._pidfds = Pidfds()
        self._ending = Ending(observer, outcome, self._pidfds)
        self._units = Units(observer.system, outcome, self._pidfds)
        self.deadline = deadline  # begins anew after a grace
        self.survivors: set[tuple[int, int]] = set()

    def run(self, seen: Observation) -> None:
        owners, rest, last = victims(seen, self._policy)
        self.survivors = {
            holder.process.key for holder in doomed(seen, self._policy) if holder.process.pid == seen.init
        }
        lineage = Lineage.of([*owners, *rest], seen.processes)
        with contextlib.closing(self._pidfds):
            self._units.learn(lineage, [holder.process for holder in spared(seen, self._policy)])
            self._end(owners, rest)
            for _ in range(_MOST_ROUNDS):
                seen, relaunches = self._watch(lineage)
                if relaunches:
                    self._end_relaunches(seen, relaunches)
                elif last := self._ending.take(last):
                    self._end(last, [])
                    last = []
                else:
                    return
            if relaunches:
                raise self._respawning(relaunches[0], "it came back each time it was ended")

    def is_stuck(self, processes: Sequence[Process]) -> bool:
        """For check mode: watch, without a signal, processes that are dying already."""
        with contextlib.closing(self._pidfds):
            return bool(self._ending.await_exit(self._ending.take(processes), Deadline(0)))

    def _end(self, owners: Sequence[Process], rest: Sequence[Process]) -> None:
        ending = self._ending
        owners = ending.take(owners)
        if owners:
            ending.terminate(owners)
            ending.give_grace(owners, self._options.grace)
            self.deadline = Deadline(self._options.timeout)
            if not self._pidfds.alive(owners):
                ending.notice_release()
            # Loader workers come and go, so there may be new ones by now.
            seen, pids = self._observer.observe(reread=False), {owner.pid for owner in owners}
            late = [holder.process for holder in seen.ours if not holder.live or holder.owner in pids]
            rest = [process for process in (*rest, *late) if process.pid not in pids and process.pid != seen.init]
        self._units.stop_ended()
        rest = ending.take(rest)
        ending.terminate(rest)
        ending.give_moment(rest)
        ending.kill([*owners, *rest])
        stuck = ending.await_exit([*owners, *rest], self.deadline.within(self._options.release_wait))
        self.survivors |= {process.key for process in stuck}

    def _watch(self, lineage: Lineage) -> tuple[Observation, list[Relaunch]]:
        """Watch for as long as a launcher lives that might start the job again."""
        watched: set[int] = set()
        window, paused = Deadline(0), False
        for _ in self.deadline.polls(0.05):
            self._units.stop_ended()
            seen = self._observer.observe(reread=False)
            relaunches = lineage.relaunches(seen.processes)
            alive = [each for each in lineage.surviving(seen.processes) if launchers.may_relaunch(each, seen.init)]
            pids = {launcher.pid for launcher in alive}
            if pids != watched:  # when one launcher gives up, the one above it gets its turn
                patient = not all(map(launchers.is_service, alive))
                watched, window = pids, Deadline(_LAUNCHER_WATCH_SECONDS if patient else _SERVICE_WATCH_SECONDS)
            children = [each for each in seen.members if each.ppid in pids and each.key not in lineage.earlier]
            pause = max(map(launchers.pause_seconds, children), default=0)
            if pause > window.left - _SERVICE_WATCH_SECONDS and pause and not paused:
                paused, window = True, Deadline(pause + _SERVICE_WATCH_SECONDS)
                self._outcome.waiting(f"the job's launcher sleeps {pause:g} s; watching for a relaunch")
            if relaunches or not alive or window.passed:
                break
        return seen, relaunches

    def _end_relaunches(self, seen: Observation, relaunches: Sequence[Relaunch]) -> None:
        fresh = {process.pid for process in self._branches(seen, relaunches)}
        # However young, the copy that our own signal brought about is not the next run, and protects nobody.
        safe = protected(replace(seen, users=tuple(u for u in seen.users if u.process.pid not in fresh)), self._policy)
        parents = []
        for relaunch in relaunches:
            if self._units.has_stopped(relaunch.branch):
                continue
            if relaunch.launcher.pid in safe or not self._policy.may_end(relaunch.launcher):
                raise self._respawning(relaunch, "that launcher is one that we may not end")
            if relaunch.launcher not in parents:
                self._outcome.note("relaunch", f"{relaunch.launcher} started the job again")
                parents.append(relaunch.launcher)

        # Frozen first, so that it cannot start one more between our look and its end.
        parents = self._ending.take(parents)
        self._pidfds.send(parents, signal.SIGSTOP)
        try:
            now = self._observer.observe(reread=False)
            branches = self._branches(now, [*relaunches, *self._late_relaunches(now, relaunches, seen)])
            # A copy that has reached the card may be saving over the first one's checkpoint: it gets its grace too.
            jobs = {user.process.pid for user in now.users if user.kind is Kind.JOB}
            owners = self._ending.take(process for process in branches if process.pid in jobs)
            self._ending.terminate(owners)
            self._ending.give_grace(owners, self._options.grace)
            self._ending.terminate(parents)
        finally:
            self._pidfds.send(parents, signal.SIGCONT)
        self._ending.give_moment(parents)
        self._ending.kill(parents)
        leftovers = [holder.process for holder in self._observer.observe(reread=False).ours if not holder.live]
        self._end([], [*parents, *branches, *leftovers])

    @staticmethod
    def _late_relaunches(now: Observation, relaunches: Sequence[Relaunch], before: Observation) -> list[Relaunch]:
        return [
            Relaunch(relaunch.launcher, process)
            for relaunch in relaunches
            for process in now.members
            if process.ppid == relaunch.launcher.pid != now.init and process.pid not in before.processes
        ]

    @staticmethod
    def _branches(seen: Observation, relaunches: Sequence[Relaunch]) -> list[Process]:
        tops = [relaunch.branch for relaunch in relaunches]
        return [*tops, *descendants({top.pid for top in tops}, seen.processes)]

    def _respawning(self, relaunch: Relaunch, why: str) -> Refusal:
        seen = self._observer.observe()
        return Refusal(
            Reason.RESPAWNING,
            f"the job was started again as {relaunch.branch} by "
            f"{launchers.launcher_name(relaunch.branch, seen.processes)}; {why}",
            "stop that loop or launcher, then run again",
        )
