# SPDX-License-Identifier: GPL-3.0-or-later
"""A run that is still importing its libraries has no card yet. We watch it until it shows what it is."""

from __future__ import annotations

from .._jobs.policy import importing
from .._linux import activity, caller
from .._linux.clock import Deadline
from .._model.observation import Observation
from .._model.processes import TICKS_PER_SECOND, Process
from .._model.text import listing
from .._outcome.outcome import Outcome
from .observer import Observer

YOUNG_SECONDS = 120
_IDLE_SECONDS = 3.0
_WORKING_CPU_SECONDS = 0.1


def young(seen: Observation, observer: Observer) -> list[Process]:
    """Return the processes that have started lately, are importing, and could take one of the chosen cards.

    They may be in this container, on the node, or in another container that has one of those cards.
    """

    def may_come(process: Process) -> bool:
        is_young = seen.now - process.start < YOUNG_SECONDS * TICKS_PER_SECOND
        return is_young and (not process.visible or any(card.uuid in process.visible for card in seen.cards))

    candidates = [process for process in importing(seen) if may_come(process)]
    places = {seen.vmid, None}
    if any(process.container not in places for process in candidates):
        places |= {vmid for minor, vmids in observer.sharers().items() if minor in seen.minors for vmid in vmids}
    return [process for process in candidates if process.container in places]


def await_arrivals(seen: Observation, observer: Observer, outcome: Outcome, *, kept_too: bool) -> list[Process] | None:
    """Wait until each young, importing process has exited, gone idle or grown old.

    Return the processes that still work then, or None as soon as a card is taken.
    """
    watched = [process for process in young(seen, observer) if kept_too or not _is_kept(process, seen, observer)]
    return _watch(watched, seen, observer, outcome) if watched else []


def _watch(watched: list[Process], seen: Observation, observer: Observer, outcome: Outcome) -> list[Process] | None:
    work = activity.Work(_WORKING_CPU_SECONDS)
    holders_before = len(seen.in_the_way)
    idle_deadlines = {process.key: Deadline(_IDLE_SECONDS) for process in watched}
    longest = max(YOUNG_SECONDS - (seen.now - process.start) / TICKS_PER_SECOND for process in watched)
    announced = False
    minors = set(seen.minors)
    for _poll in Deadline(max(longest, _IDLE_SECONDS + 1)).polls():
        caller.require_present()
        seen = observer.observe(reread=False).on(minors)
        if len(seen.in_the_way) > holders_before:
            return None
        working = [process for process in watched if work.done_by(seen.processes.with_descendants([process]))]
        idle_deadlines.update({process.key: Deadline(_IDLE_SECONDS) for process in working})
        if working and not announced:
            announced = True
            outcome.waiting(f"waiting up to {longest:.0f} s to see whether {listing(watched)} takes a card")
        if not (watched := _still_importing(watched, seen, idle_deadlines)):
            break
    return watched


def _still_importing(
    watched: list[Process], seen: Observation, idle_deadlines: dict[tuple[int, int], Deadline]
) -> list[Process]:
    loading = {process.key for process in importing(seen)}
    return [process for process in watched if process.key in loading and not idle_deadlines[process.key].passed]


def _is_kept(process: Process, seen: Observation, observer: Observer) -> bool:
    if process.container != seen.vmid:
        return process.container in seen.kept_places
    return observer.keeping.excuses(process, seen.processes)
