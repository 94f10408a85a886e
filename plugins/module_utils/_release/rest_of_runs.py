# SPDX-License-Identifier: GPL-3.0-or-later
"""Ending the members that a run has besides its jobs.

No member may start anything new meanwhile: in `train; mv`, the `mv` must not run.
"""

from __future__ import annotations

from .._jobs.recipients import Recipients, members_to_end
from .._linux.clock import Deadline
from .._linux.tracing import Guard, Tracer
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import is_passive, is_shell
from .._observation.observer import Observer
from .._request.request import ReleaseOptions
from .signaller import Signaller

_MOST_ROUNDS = 5
_KEEPER_SECONDS = 2


class RestOfRuns:
    """Freezes the starters of the runs that are ended whole, and ends all members once the jobs have gone."""

    def __init__(self, observer: Observer, signaller: Signaller, chosen: Recipients, options: ReleaseOptions) -> None:
        self._observer = observer
        self._signaller = signaller
        self._runs = chosen.runs
        self._release_wait = options.release_wait
        self._starters = signaller.take(chosen.starters)
        # If we die during the grace, a job that recovers keeps its shell, and a job that exits takes its shell along.
        guard = Guard(chosen.owners, options.grace) if chosen.owners else None
        self._tracer = Tracer(self._starters, freeze=True, guard=guard)
        if self._tracer.missed:
            signaller.kill(self._tracer.missed)

    def end(self) -> set[tuple[int, int]]:
        """End the remaining members, and return the keys of those that survive SIGKILL."""
        if not self._runs:
            return set()
        self._end_starters()
        # A `tee` goes last, or a program that is saving would die of its broken pipe.
        programs = [process for process in self._members() if not is_passive(process)]
        self._signaller.give_grace([process for process in programs if process not in self._starters])
        survivors = self._end_all({process.key for process in (*programs, *self._starters)})
        if not survivors:
            self._observer.observe_until(Deadline(_KEEPER_SECONDS), self._are_gone)
        return survivors

    def _end_starters(self) -> None:
        # A shell with a trap would run that trap, and then go on with its script.
        trapping = [process for process in self._starters if is_shell(process) and process.catches_term]
        self._signaller.terminate([process for process in self._starters if process not in trapping])
        self._signaller.kill(trapping)
        self._tracer.close()

    def _end_all(self, terminated: set[tuple[int, int]]) -> set[tuple[int, int]]:
        """End every member, even a member that is forked meanwhile, and return the keys of the survivors.

        `terminated` has the keys of the members that have had their SIGTERM already.
        """
        signaller = self._signaller
        for _round in range(_MOST_ROUNDS):
            if not (members := self._members()):
                break
            signaller.terminate([process for process in members if process.key not in terminated])
            signaller.give_moment(members)
            signaller.kill(members)
            if stuck := signaller.await_exit(members, Deadline(self._release_wait)):
                return {process.key for process in stuck}
        return set()

    def _members(self) -> list[Process]:
        members = members_to_end(self._observer.observe(reread=False), self._runs)
        return self._signaller.take(process for process in members if not process.dying)

    def _are_gone(self, seen: Observation) -> bool:
        return not any(process.run in self._runs for process in seen.members)
