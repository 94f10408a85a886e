# SPDX-License-Identifier: GPL-3.0-or-later
"""Seeing that an ended job stays gone: its ancestors are watched for as long as one might start another run."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from .._hangs import waits
from .._linux import activity, caller
from .._linux.clock import Deadline
from .._linux.tracing import Tracer
from .._model.errors import Reason, Refusal
from .._model.jobs import Kind
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import Service, service_of
from .._model.text import listing
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import ReleaseOptions
from . import ancestry
from .ancestry import Ancestry, Behaviour, Move, Parent
from .manager_stops import ManagerStops
from .signaller import Signaller

_WORKING_CPU_SECONDS = 0.5
_ANNOUNCE_AFTER = 2.5


class RelaunchWatch:
    """Watches the ancestors after one round of signals, and ends those that are only there to start the next run."""

    def __init__(
        self,
        observer: Observer,
        outcome: Outcome,
        options: ReleaseOptions,
        signaller: Signaller,
        stops: ManagerStops,
        ancestry: Ancestry,
    ) -> None:
        self._observer = observer
        self._outcome = outcome
        self._options = options
        self._signaller = signaller
        self._stops = stops
        self._ancestry = ancestry
        self._work = activity.Work(_WORKING_CPU_SECONDS)
        self._working: set[int] = set()
        self._free_since: dict[int, float] = {}
        self._in_use: set[int] = set()  # by a person, whose next run is their own affair
        self._survivors: set[tuple[int, int]] = set()

    def run(self) -> set[tuple[int, int]]:
        """Return what it had to end and could not. Raise RESPAWNING if a run comes that is not ours to end."""
        least, quiet = Deadline(self._least_seconds()), Deadline(_ANNOUNCE_AFTER)
        if least.passed and not self._ancestry.parents:
            return set()
        for _ in Deadline(self._options.timeout + self._options.grace).polls(0.1):
            caller.require_present()
            self._stops.stop_ended()
            seen = self._observer.observe(reread=False)
            undecided = self._act(seen)
            if self._survivors:
                return self._survivors
            if not undecided and least.passed:
                self._tell_of_parents(seen)
                return set()
            if undecided and quiet.passed:
                quiet = Deadline(float("inf"))
                self._outcome.waiting(f"watching whether {undecided[0]} starts another run")
        raise Refusal(
            Reason.RESPAWNING, "the time was up before the job was seen to stay gone", "raise gpu_reset_timeout"
        )

    def _least_seconds(self) -> float:
        if self._stops.unasked:
            return ancestry.DAEMON_SECONDS
        return ancestry.MOMENT_SECONDS if self._stops.stopped else 0

    def _act(self, seen: Observation) -> list[Process]:
        """Make each parent's move. Return those processes that call for another look."""
        moves: dict[Move, list[Parent]] = {move: [] for move in Move}
        for parent in self._free_parents(seen):
            moves[self._move(parent, seen)].append(parent)
        for parent in moves[Move.RESPAWNING]:
            raise _respawning(parent, self._ancestry.relaunched_by(parent, seen))
        launchers = [each.process for each in moves[Move.END]]
        copies = self._ancestry.orphaned_copies(seen) if self._stops.stopped else []
        if launchers or copies:
            self._end(launchers, copies)
        return [*(each.process for each in moves[Move.WAIT]), *launchers, *copies]

    def _free_parents(self, seen: Observation) -> list[Parent]:
        settled = self._in_use | {program.console.manager.pid for program in self._stops.stopped}
        return [each for each in self._ancestry.parents_free_to_relaunch(seen) if each.process.pid not in settled]

    def _move(self, parent: Parent, seen: Observation) -> Move:
        process, grace = parent.process, self._options.grace
        self._working |= self._work.done_by([process, *self._ancestry.descendants_since_signal(parent, seen)])
        seconds = time.monotonic() - self._free_since.setdefault(process.pid, time.monotonic())
        behaviour = Behaviour(seconds, self._working, reads_terminal=waits.reads_a_terminal(process))
        move = self._ancestry.move(parent, seen, behaviour, grace)
        if move is not Move.LEAVE:
            return move
        if behaviour.reads_terminal:
            self._in_use.add(process.pid)
            return move
        # A manager's program starts anew when its script ends. So that gets the grace to finish, and is then ended.
        mains = {each.main.key for each in self._stops.pending} & self._ancestry.announced
        if parent.endable and any(each.key in mains for each in (process, *seen.processes.ancestors(process))):
            return Move.WAIT if seconds < grace else Move.END
        return move

    def _end(self, launchers: Sequence[Process], copies: Sequence[Process]) -> None:
        signaller, ancestry = self._signaller, self._ancestry
        for launcher in launchers:
            self._outcome.note("relaunch", f"{launcher} is there to start the next run")
        tops = signaller.take([*launchers, *copies])
        signaller.await_checkpoints(tops)
        # Frozen first, so that none can start one more between our look and its end.
        with contextlib.closing(Tracer(tops, freeze=True)):
            now = self._observer.observe(reread=False)
            rest = signaller.take([*tops, *ancestry.dependants_by_now(tops, now)])
            # A copy that has reached the card may be saving over the first one's checkpoint: it gets its grace too.
            jobs = {user.process.pid for user in now.all_holders if user.kind is Kind.JOB} - {each.pid for each in tops}
            signaller.give_grace([each for each in rest if each.pid in jobs])
            signaller.terminate(rest)
        signaller.give_moment(rest)
        rest += signaller.take(ancestry.dependants_by_now(rest, self._observer.observe(reread=False)))
        signaller.kill(rest)
        self._stops.stop_ended()
        self._survivors |= {each.key for each in signaller.await_exit(rest, Deadline(self._options.release_wait))}

    def _tell_of_parents(self, seen: Observation) -> None:
        for parent in self._free_parents(seen):
            process, new = parent.process, self._ancestry.descendants_since_signal(parent, seen)
            doing = f", now with {listing(each.command for each in new[:1])}" if new else ""
            if parent.endable:
                self._outcome.warn(f"{process} outlives the job and is left to finish{doing}")
            elif parent.queued and new:
                self._outcome.warn(f"the queue of {process} goes on{doing}, which has taken no card yet")
            elif not parent.queued and service_of(process) in (None, Service.SUPERVISOR):
                self._outcome.warn(
                    f"{process} started the job, and is left alone for its other work: {process.command}"
                )


def _respawning(parent: Parent, copy: Process | None) -> Refusal:
    process = parent.process
    if parent.queued:
        message = f"the job was in a queue of {process.name}, whose next one has started as {copy}: {process.command}"
        return Refusal(Reason.RESPAWNING, message, "take the waiting jobs out of that queue, then run again")
    what = f"the job was started again as {copy}" if copy else "the job will be started again"
    return Refusal(
        Reason.RESPAWNING,
        f"{what} by {process}, which has other work or is not ours to end: {process.command}",
        "stop that loop or manager, then run again",
    )
