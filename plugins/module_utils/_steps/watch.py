# SPDX-License-Identifier: GPL-3.0-or-later
"""Seeing that an ended job stays gone: its ancestors are watched for as long as one might start another run."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from .._core import aftermath
from .._core.aftermath import Lineage, Move, Parent
from .._core.errors import Reason, Refusal
from .._core.model import Kind, Observation, Process, Tree, ancestors
from .._core.outcome import Outcome
from .._core.programs import Service, service_of
from .._core.text import listing
from .._system import activity, caller
from .._system.clock import Deadline
from .._system.holds import Hold
from .ending import Ending
from .observer import Observer
from .programs import Programs
from .request import ReleaseOptions

_WORKING_CPU_SECONDS = 0.5
_ANNOUNCE_AFTER = 2.5


class Watch:
    def __init__(
        self,
        observer: Observer,
        outcome: Outcome,
        options: ReleaseOptions,
        ending: Ending,
        programs: Programs,
        lineage: Lineage,
    ) -> None:
        self._observer = observer
        self._outcome = outcome
        self._options = options
        self._ending = ending
        self._programs = programs
        self._lineage = lineage
        self._work = activity.Work(_WORKING_CPU_SECONDS)
        self._working: set[int] = set()
        self._turns: dict[int, float] = {}
        self._stuck: set[tuple[int, int]] = set()

    def run(self) -> set[tuple[int, int]]:
        """Returns what it had to end and could not."""
        programs, announced = self._programs, False
        least = Deadline(
            aftermath.DAEMON_SECONDS if programs.unasked else aftermath.MOMENT_SECONDS * bool(programs.stopped)
        )
        if least.passed and not self._lineage.parents:
            return set()
        quiet, deadline = Deadline(_ANNOUNCE_AFTER), Deadline(self._options.timeout + self._options.grace)
        for _ in deadline.polls(0.1):
            caller.require_present()
            programs.stop_ended()
            seen = self._observer.observe(reread=False)
            tree = Tree(seen.processes)
            moves: dict[Move, list[Parent]] = {move: [] for move in Move}
            for parent in self._bereft(seen, tree):
                moves[self._move(parent, seen, tree)].append(parent)
            for parent in moves[Move.RESPAWNING]:
                raise self._respawning(parent, self._lineage.relaunch(parent, seen, tree))
            strays = self._lineage.strays(seen) if programs.stopped else []
            if moves[Move.END] or strays:
                self._end([each.process for each in moves[Move.END]], strays)
            elif not moves[Move.WAIT] and least.passed:
                self._tell_of_parents(seen, tree)
                return self._stuck
            if self._stuck:
                return self._stuck
            if quiet.passed and moves[Move.WAIT] and not announced:
                announced = True
                self._outcome.waiting(f"watching whether {moves[Move.WAIT][0].process} starts another run")
        raise Refusal(
            Reason.RESPAWNING, "the time was up before the job was seen to stay gone", "raise gpu_reset_timeout"
        )

    def _bereft(self, seen: Observation, tree: Tree) -> list[Parent]:
        answered = {program.console.manager.pid for program in self._programs.stopped}
        return [parent for parent in self._lineage.bereft(seen, tree) if parent.process.pid not in answered]

    def _move(self, parent: Parent, seen: Observation, tree: Tree) -> Move:
        self._working |= self._work.done_by([parent.process, *self._lineage.news(parent, tree)])
        waited = time.monotonic() - self._turns.setdefault(parent.process.pid, time.monotonic())
        move = self._lineage.move(parent, seen, tree, waited, self._working)
        # A manager's program starts anew when its script ends. So that gets the grace to finish, and is then ended.
        mains = {each.main.key for each in self._programs.pending} & self._lineage.announced
        managed = any(each.key in mains for each in (parent.process, *ancestors(parent.process, seen.processes)))
        if move is Move.LEAVE and parent.endable and managed:
            return Move.WAIT if waited < self._options.grace else Move.END
        return move

    def _end(self, launchers: Sequence[Process], strays: Sequence[Process]) -> None:
        ending, lineage = self._ending, self._lineage
        for launcher in launchers:
            self._outcome.note("relaunch", f"{launcher} is there to start the next run")
        tops = ending.take([*launchers, *strays])
        # Frozen first, so that none can start one more between our look and its end.
        with contextlib.closing(Hold(tops, tops)):
            now = self._observer.observe(reread=False)
            rest = ending.take([*tops, *lineage.late(tops, now)])
            # A copy that has reached the card may be saving over the first one's checkpoint: it gets its grace too.
            jobs = {user.process.pid for user in now.users if user.kind is Kind.JOB} - {each.pid for each in tops}
            ending.give_grace([each for each in rest if each.pid in jobs], self._options.grace)
            ending.terminate(rest)
        ending.give_moment(rest, self._options.grace)
        rest += ending.take(lineage.late(rest, self._observer.observe(reread=False)))
        ending.kill(rest)
        self._programs.stop_ended()
        self._stuck |= {each.key for each in ending.await_exit(rest, Deadline(self._options.release_wait))}

    def _respawning(self, parent: Parent, copy: Process | None) -> Refusal:
        what = f"the job was started again as {copy}" if copy else "the job will be started again"
        return Refusal(
            Reason.RESPAWNING,
            f"{what} by {parent.process}, which has other work or is not ours to end: {parent.process.command}",
            "stop that loop or manager, then run again",
        )

    def _tell_of_parents(self, seen: Observation, tree: Tree) -> None:
        for parent in self._bereft(seen, tree):
            process, news = parent.process, self._lineage.news(parent, tree)
            if parent.endable:
                doing = f", now with {listing(each.command for each in news[:1])}" if news else ""
                self._outcome.warn(f"{process} outlives the job and is left to finish{doing}")
            elif service_of(process) in (None, Service.SUPERVISOR):
                self._outcome.warn(
                    f"{process} started the job, and is left alone for its other work: {process.command}"
                )
