# SPDX-License-Identifier: GPL-3.0-or-later
"""A run that is still importing has no card yet. It is watched until it shows what it is."""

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
    """Here, on the node, or in a container that has one of these cards."""
    found = [each for each in importing(seen) if seen.now - each.start < YOUNG_SECONDS * TICKS_PER_SECOND]
    found = [each for each in found if not each.visible or any(card.uuid in each.visible for card in seen.cards)]
    places = {seen.vmid, None}
    if any(each.container not in places for each in found):
        places |= {vmid for minor, vmids in observer.sharers().items() if minor in seen.minors for vmid in vmids}
    return [each for each in found if each.container in places]


def await_arrivals(seen: Observation, observer: Observer, outcome: Outcome, *, kept_too: bool) -> list[Process] | None:
    """Until each has exited, gone idle or grown old. Returns those that still work; None as soon as a card is taken."""
    watched = [each for each in young(seen, observer) if kept_too or not _is_kept(each, seen, observer)]
    return _watch(watched, seen, observer, outcome) if watched else []


def _watch(watched: list[Process], seen: Observation, observer: Observer, outcome: Outcome) -> list[Process] | None:
    work, holders = activity.Work(_WORKING_CPU_SECONDS), len(seen.in_the_way)
    idle = {each.key: Deadline(_IDLE_SECONDS) for each in watched}
    longest = max(YOUNG_SECONDS - (seen.now - each.start) / TICKS_PER_SECOND for each in watched)
    announced, minors = False, set(seen.minors)
    for _ in Deadline(max(longest, _IDLE_SECONDS + 1)).polls():
        caller.require_present()
        seen = observer.observe(reread=False).on(minors)
        if len(seen.in_the_way) > holders:
            return None
        working = [each for each in watched if work.done_by(seen.processes.with_descendants([each]))]
        idle.update({each.key: Deadline(_IDLE_SECONDS) for each in working})
        if working and not announced:
            announced = True
            outcome.waiting(f"waiting up to {longest:.0f} s to see whether {listing(watched)} takes a card")
        if not (watched := _still_importing(watched, seen, idle)):
            break
    return watched


def _still_importing(watched: list[Process], seen: Observation, idle: dict[tuple[int, int], Deadline]) -> list[Process]:
    loading = {each.key for each in importing(seen)}
    return [each for each in watched if each.key in loading and not idle[each.key].passed]


def _is_kept(process: Process, seen: Observation, observer: Observer) -> bool:
    if process.container != seen.vmid:
        return process.container in seen.kept_places
    return observer.keeping.excuses(process, seen.processes)
