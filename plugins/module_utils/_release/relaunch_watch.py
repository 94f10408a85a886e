# SPDX-License-Identifier: GPL-3.0-or-later
"""Seeing that an ended job stays gone. We watch its ancestors for as long as any of them might start another run."""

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
        self._in_use: set[int] = set()  # the pids at which a person types; their next run is their own affair
        self._survivors: set[tuple[int, int]] = set()

    def run(self) -> set[tuple[int, int]]:
        """Watch the ancestors, and return the keys of the processes that had to be ended and survived.

        Raise RESPAWNING if a run comes that is not ours to end.
        """
        least = Deadline(self._least_seconds())
        announcement = Deadline(_ANNOUNCE_AFTER)
        if least.passed and not self._ancestry.parents:
            return set()
        for _poll in Deadline(self._options.timeout + self._options.grace).polls(0.1):
            caller.require_present()
            self._stops.stop_ended()
            seen = self._observer.observe(reread=False)
            undecided = self._act(seen)
            if self._survivors:
                return self._survivors
            if not undecided and least.passed:
                self._tell_of_parents(seen)
                return set()
            if undecided and announcement.passed:
                announcement = Deadline(float("inf"))
                self._outcome.waiting(f"watching whether {undecided[0]} starts another run")
        raise Refusal(
            Reason.RESPAWNING, "the time was up before the job was seen to stay gone", "raise gpu_reset_timeout"
        )

    def _least_seconds(self) -> float:
        if self._stops.unasked:
            return ancestry.DAEMON_SECONDS
        return ancestry.MOMENT_SECONDS if self._stops.stopped else 0

    def _act(self, seen: Observation) -> list[Process]:
        """Make each parent's move, and return the processes that call for another look."""
        moves: dict[Move, list[Parent]] = {move: [] for move in Move}
        for parent in self._free_parents(seen):
            moves[self._move(parent, seen)].append(parent)
        if moves[Move.RESPAWNING]:
            culprit = moves[Move.RESPAWNING][0]
            raise _respawning(culprit, self._ancestry.relaunched_by(culprit, seen))
        launchers = [parent.process for parent in moves[Move.END]]
        copies = self._ancestry.orphaned_copies(seen) if self._stops.stopped else []
        if launchers or copies:
            self._end(launchers, copies)
        return [*(parent.process for parent in moves[Move.WAIT]), *launchers, *copies]

    def _free_parents(self, seen: Observation) -> list[Parent]:
        settled = self._in_use | {program.console.manager.pid for program in self._stops.stopped}
        return [parent for parent in self._ancestry.parents_free_to_relaunch(seen) if parent.process.pid not in settled]

    def _move(self, parent: Parent, seen: Observation) -> Move:
        process = parent.process
        grace = self._options.grace
        self._working |= self._work.done_by([process, *self._ancestry.descendants_since_signal(parent, seen)])
        seconds = time.monotonic() - self._free_since.setdefault(process.pid, time.monotonic())
        behaviour = Behaviour(seconds, self._working, reads_terminal=waits.reads_a_terminal(process))
        move = self._ancestry.move(parent, seen, behaviour, grace)
        if move is not Move.LEAVE:
            return move
        if behaviour.reads_terminal:
            self._in_use.add(process.pid)
            return move
        # A manager's program starts anew when its script ends.
        # So that script gets the grace to finish, and is then ended.
        if parent.endable and self._is_in_a_pending_program(process, seen):
            return Move.WAIT if seconds < grace else Move.END
        return move

    def _is_in_a_pending_program(self, process: Process, seen: Observation) -> bool:
        """Tell whether the process is, or descends from, the main process of a program that is yet to be stopped."""
        mains = {program.main.key for program in self._stops.pending} & self._ancestry.announced
        return any(member.key in mains for member in (process, *seen.processes.ancestors(process)))

    def _end(self, launchers: Sequence[Process], copies: Sequence[Process]) -> None:
        """End the launchers and the orphaned copies, with all that depends on them."""
        signaller = self._signaller
        ancestry = self._ancestry
        for launcher in launchers:
            self._outcome.note("relaunch", f"{launcher} is there to start the next run")
        tops = signaller.take([*launchers, *copies])
        signaller.await_checkpoints(tops)
        # We freeze them first, so that none can start one more run between our look and its end.
        with contextlib.closing(Tracer(tops, freeze=True)):
            now = self._observer.observe(reread=False)
            rest = signaller.take([*tops, *ancestry.dependants_by_now(tops, now)])
            # A copy that has reached the card may be saving over the first job's checkpoint, so it gets its grace too.
            owners = {holder.process.pid for holder in now.all_holders if holder.kind is Kind.JOB}
            owners -= {process.pid for process in tops}
            signaller.give_grace([process for process in rest if process.pid in owners])
            signaller.terminate(rest)
        signaller.give_moment(rest)
        rest += signaller.take(ancestry.dependants_by_now(rest, self._observer.observe(reread=False)))
        signaller.kill(rest)
        self._stops.stop_ended()
        self._survivors |= {process.key for process in signaller.await_exit(rest, Deadline(self._options.release_wait))}

    def _tell_of_parents(self, seen: Observation) -> None:
        """Warn of each ancestor that outlives the job and is left alone."""
        for parent in self._free_parents(seen):
            process = parent.process
            new = self._ancestry.descendants_since_signal(parent, seen)
            doing = f", now with {new[0].command}" if new else ""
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
