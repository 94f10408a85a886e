# SPDX-License-Identifier: GPL-3.0-or-later
"""Ending a set of processes with the least force: SIGTERM, a grace, SIGKILL, and a watch on their exit."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Sequence

from .._core.model import Process, descendants
from .._core.outcome import Outcome
from .._core.text import listing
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
_QUIET_SECONDS = 5.0
_MOST_STRETCH = 10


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
        # A stopped process would keep the signal pending for ever.
        self._send(processes, "SIGTERM", signal.SIGTERM, signal.SIGCONT)

    def give_grace(self, owners: Sequence[Process], grace: float) -> None:
        """Wait for those that are handling SIGTERM, longer while they write files."""
        limit, deadline = Deadline(grace * _MOST_STRETCH), Deadline(grace)
        saving = self._await_reaction(owners, deadline.within(_ANNOUNCE_AFTER))
        if not saving:
            return
        self._outcome.waiting(f"waiting up to {grace:g} s for {listing(saving)} to save and exit")
        writes, stretched = self._writes(saving), False
        while saving and not deadline.passed:
            saving = self._await_reaction(saving, deadline.within(_WRITE_SAMPLE_SECONDS))
            earlier, writes = writes, self._writes(saving)
            quiet = min(grace, _QUIET_SECONDS)
            if writes.advanced_from(earlier) and deadline.left < quiet:
                deadline = limit.within(quiet)
            if saving and not stretched and limit.seconds - limit.left > grace and not deadline.passed:
                stretched = True
                self._outcome.waiting(f"{listing(saving)} is still writing; waiting up to {limit.seconds:g} s in all")

    def give_moment(self, processes: Sequence[Process]) -> None:
        self._await_reaction(processes, Deadline(_MOMENT_SECONDS))

    def kill(self, processes: Sequence[Process]) -> None:
        remaining = [process for process in self._pidfds.alive(processes) if not is_dying(process)]
        unfinished = sorted(
            {
                path
                for process in remaining
                for descriptor, path, _ in activity.files_being_written(process)
                if descriptor not in (1, 2)
            }
        )
        if unfinished:
            self._outcome.warn(f"open for writing at the SIGKILL, so maybe incomplete: {listing(unfinished, 20)}")
        self._send(remaining, "SIGKILL", signal.SIGKILL)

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

    def _send(self, processes: Sequence[Process], name: str, *numbers: int) -> None:
        caller.require_present()
        living = [process for process in processes if not is_dying(process)]
        for number in numbers:
            self._pidfds.send(living, number)
        if living:
            self._outcome.acted("signalled")
            self._outcome.note(name.lower(), f"{name} to {listing(living)}")

    def _await_reaction(self, processes: Sequence[Process], deadline: Deadline) -> list[Process]:
        """Until each has exited, is exiting or ignores SIGTERM. Returns the others."""
        waiting = [process for process in processes if not process.ignores_term]
        while waiting := [process for process in waiting if not is_dying(process)]:
            caller.require_present()
            if deadline.passed:
                break
            waiting = self._pidfds.alive(waiting, min(_TICK, deadline.left))
        return waiting

    def _writes(self, owners: Sequence[Process]) -> activity.Writes:
        """Of the owners and what they started: a checkpoint is often written by a child."""
        processes = self._observer.observe(reread=False).processes
        return activity.writes([*owners, *descendants({owner.pid for owner in owners}, processes)])
