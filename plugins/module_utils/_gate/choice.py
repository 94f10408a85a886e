# SPDX-License-Identifier: GPL-3.0-or-later
"""Which cards a gate may have: those that are clean, healthy and not claimed, and of them the closest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._model.advice import Part, playbook
from .._model.cards import Card, ClaimOwner
from .._model.errors import Reason, Refusal
from .._model.jobs import Kind
from .._model.observation import Observation
from .._model.processes import Process
from .._model.text import counted, listing, ranges, spoken
from .fitness import health_refusal
from .verdict import clearing, unreadable, verdict

_WAIT: list[Part] = [
    "wait for it, for up to gpu_reset_timeout, with ",
    playbook("prelaunch.yml", gpu_reset_live_jobs="wait"),
]


def claimed_by_others(seen: Observation, owner: ClaimOwner | None) -> list[Card]:
    claimed = (card for card in seen.cards if card.uuid in seen.claims)
    return [card for card in claimed if not (owner and owner.is_served_by(seen.claims[card.uuid]))]


def claimed(seen: Observation, owner: ClaimOwner | None) -> Refusal | None:
    cards = claimed_by_others(seen, owner)
    if not cards:
        return None
    groups: dict[str, list[int]] = {}
    for card in cards:
        groups.setdefault(_claim_words(seen, card), []).append(card.index)
    message = "; ".join(f"GPU {ranges(indexes)} {words}" for words, indexes in groups.items())
    return Refusal(Reason.CLAIMED, message, [*_WAIT, "; if the claim is yours, give its name as gpu_reset_claim"])


def usable(seen: Observation, owner: ClaimOwner | None) -> Observation:
    """Without the cards that no reset could get ready."""
    taken = claimed_by_others(seen, owner)
    return seen.on({card.minor for card in seen.cards if not (card.unreadable or card.faults or card in taken)})


def free(seen: Observation, tolerance_mib: int, owner: ClaimOwner | None) -> list[Card]:
    return [card for card in seen.cards if _obstacle(seen, card, tolerance_mib, owner) is None]


def shortage(seen: Observation, tolerance_mib: int, owner: ClaimOwner | None, need: int) -> Refusal | None:
    """What is on each card, unless enough of them are free."""
    found = {card.index: _obstacle(seen, card, tolerance_mib, owner) for card in seen.cards}
    obstacles = [each for each in found.values() if each]
    number = len(found) - len(obstacles)
    if number >= need:
        return None
    details = [each.message if each else f"GPU {index} is free" for index, each in found.items()] + list(seen.missing)
    message = f"{counted(need, 'GPU')} needed, and {number} of {len(found) + len(seen.missing)} free"
    if need > len(found):
        fewer = Refusal(Reason.BAD_INPUT, message, "lower gpu_reset_need_gpus")
        cause = (health_refusal(seen) if seen.missing else None) or fewer
    else:
        # Busy and claimed cards come free by themselves. Blame one only if waiting would give enough cards.
        passing = [each for each in obstacles if each.reason in (Reason.CLAIMED, Reason.BUSY)]
        lasting = [each for each in obstacles if each not in passing]
        passing.sort(key=lambda each: (each.reason is Reason.BUSY, each.advice == _WAIT))
        waiting_helps = number + len(passing) >= need
        cause = passing[0] if waiting_helps else lasting[0]
    return Refusal(cause.reason, message, cause.advice, details)


def closest(cards: Sequence[Card], need: int, distances: Mapping[tuple[int, int], int], own: set[str]) -> list[Card]:
    """Those that are already its `own` claim, then the tightest group. `distances` is by pairs of minors."""

    def spread(card: Card, group: Sequence[Card]) -> int:
        return sum(distances.get((card.minor, each.minor), 0) for each in group if each is not card)

    def grown(group: list[Card]) -> list[Card]:
        while len(group) < need:
            group.append(min((each for each in cards if each not in group), key=lambda each: spread(each, group)))
        return group

    kept = [card for card in cards if card.uuid in own][:need]
    groups = [grown(kept)] if kept else [grown([card]) for card in cards]
    best = min(groups, key=lambda group: sum(spread(card, group) for card in group))
    return sorted(best, key=lambda card: card.index)


def _claim_words(seen: Observation, card: Card) -> str:
    claim = seen.claims[card.uuid]
    name, vmid = claim.owner
    place = f" in container {vmid}" if vmid else ""
    if claim.run:
        return f"is claimed by {name}{place}, for a launched run that may still take it"
    return f"is claimed by {name}{place}, for {spoken(claim.seconds_left(seen.read_at))} more"


def _obstacle(seen: Observation, card: Card, tolerance_mib: int, owner: ClaimOwner | None) -> Refusal | None:
    one = seen.on({card.minor})
    if refusal := claimed(one, owner) or unreadable(one) or health_refusal(one) or _in_use(seen, one, card):
        return refusal
    refusal = verdict(one, tolerance_mib)
    if refusal and str(card) not in refusal.message:
        return Refusal(refusal.reason, f"{card}: {refusal.message}", refusal.advice)
    return refusal


def _in_use(seen: Observation, one: Observation, card: Card) -> Refusal | None:
    """Return who works on the card, if anybody does. `one` has that card alone."""
    live = [holder.process for holder in one.holders if holder.live and holder.kind is not Kind.WORKER]
    if not (live or one.kept):
        return None
    jobs = [job for job in seen.jobs if job.live and card.minor in job.minors]
    names = [f"{job} ({job.condition.state.value})" for job in jobs] + _neighbours(live, seen)
    hung = [job for job in jobs if job.is_hung and not job.kept]
    advice = clearing(hung, seen) if hung else _WAIT
    return Refusal(Reason.BUSY, f"{card} has {card.used_mib} MiB, for {listing(names or one.kept)}", advice)


def _neighbours(processes: Sequence[Process], seen: Observation) -> list[str]:
    return [f"container {each.container or 'node'}" for each in processes if each.container != seen.vmid]
