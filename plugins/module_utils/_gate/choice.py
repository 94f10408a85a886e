# SPDX-License-Identifier: GPL-3.0-or-later
"""Which cards a gate may have: the cards that are clean, healthy and not claimed, and of those the closest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._model.advice import Part, extra_vars, playbook
from .._model.cards import Card, ClaimOwner
from .._model.errors import Reason, Refusal
from .._model.jobs import Kind
from .._model.observation import Observation
from .._model.processes import Process
from .._model.text import counted, listing, ranges, spoken
from .fitness import health_refusal
from .memory_verdict import clearing, unreadable, verdict_on_memory

_WAIT: list[Part] = [
    "wait for it, for up to gpu_reset_timeout, with ",
    playbook("prelaunch.yml", gpu_reset_live_jobs="wait"),
]
# The caller's own playbook must do this waiting, as only that knows how many cards are needed.
_WAIT_FOR_ENOUGH: list[Part] = ["to wait for up to gpu_reset_timeout, add ", extra_vars(gpu_reset_live_jobs="wait")]


def claimed_by_others(seen: Observation, owner: ClaimOwner | None) -> list[Card]:
    claimed = (card for card in seen.cards if card.uuid in seen.claims)
    return [card for card in claimed if not (owner and owner.is_served_by(seen.claims[card.uuid]))]


def claimed(seen: Observation, owner: ClaimOwner | None) -> Refusal | None:
    """Return a refusal if anybody but `owner` has claimed one of the cards, and else None."""
    cards = claimed_by_others(seen, owner)
    if not cards:
        return None
    groups: dict[str, list[int]] = {}
    for card in cards:
        groups.setdefault(_claim_words(seen, card), []).append(card.index)
    message = "; ".join(f"GPU {ranges(indexes)} {words}" for words, indexes in groups.items())
    return Refusal(Reason.CLAIMED, message, [*_WAIT, "; if the claim is yours, give its name as gpu_reset_claim"])


def usable(seen: Observation, owner: ClaimOwner | None) -> Observation:
    """Return the observation without the cards that no reset could get ready."""
    taken = claimed_by_others(seen, owner)
    return seen.on({card.minor for card in seen.cards if not (card.unreadable or card.faults or card in taken)})


def free(seen: Observation, tolerance_mib: int, owner: ClaimOwner | None) -> list[Card]:
    return [card for card in seen.cards if _obstacle(seen, card, tolerance_mib, owner) is None]


def shortage(seen: Observation, tolerance_mib: int, owner: ClaimOwner | None, need: int) -> Refusal | None:
    """Return a refusal that says what is on each card, or None if `need` cards are free."""
    by_index = {card.index: _obstacle(seen, card, tolerance_mib, owner) for card in seen.cards}
    obstacles = [obstacle for obstacle in by_index.values() if obstacle]
    free_count = len(by_index) - len(obstacles)
    if free_count >= need:
        return None
    details = [obstacle.message if obstacle else f"GPU {index} is free" for index, obstacle in by_index.items()]
    message = f"{counted(need, 'GPU')} needed, and {free_count} of {len(by_index) + len(seen.missing)} free"
    if need > len(by_index):
        fewer = Refusal(Reason.BAD_INPUT, message, "lower gpu_reset_need_gpus")
        cause = (health_refusal(seen) if seen.missing else None) or fewer
    else:
        cause = _to_blame(obstacles, lacking=need - free_count)
    return Refusal(cause.reason, message, cause.advice, [*details, *seen.missing])


def _to_blame(obstacles: Sequence[Refusal], lacking: int) -> Refusal:
    """Return the obstacle whose reason and advice stand for a shortage of `lacking` cards.

    Busy and claimed cards come free by themselves, so we blame such a card only if waiting would give enough cards.
    """
    passing = [obstacle for obstacle in obstacles if obstacle.reason in (Reason.CLAIMED, Reason.BUSY)]
    if len(passing) < lacking:
        return next(obstacle for obstacle in obstacles if obstacle not in passing)
    # A claim comes first, and then a card for which there is better advice than to wait.
    return min(passing, key=lambda obstacle: (obstacle.reason is Reason.BUSY, obstacle.advice == _WAIT_FOR_ENOUGH))


def closest(cards: Sequence[Card], need: int, distances: Mapping[tuple[int, int], int], own: set[str]) -> list[Card]:
    """Return the tightest group of `need` cards. `distances` is by pairs of minors.

    `own` has the UUIDs that the caller has claimed already. The group is built around those cards.
    """

    def spread(card: Card, group: Sequence[Card]) -> int:
        return sum(distances.get((card.minor, other.minor), 0) for other in group if other is not card)

    def grown(group: list[Card]) -> list[Card]:
        while len(group) < need:
            outside = (card for card in cards if card not in group)
            group.append(min(outside, key=lambda card: spread(card, group)))
        return group

    already_claimed = [card for card in cards if card.uuid in own][:need]
    groups = [grown(already_claimed)] if already_claimed else [grown([card]) for card in cards]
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
    """Return why `owner` cannot have the card, or None if the card is free."""
    on_card = seen.on({card.minor})
    if (
        refusal := claimed(on_card, owner)
        or unreadable(on_card)
        or health_refusal(on_card)
        or _in_use(seen, on_card, card)
    ):
        return refusal
    refusal = verdict_on_memory(on_card, tolerance_mib)
    if refusal and str(card) not in refusal.message:
        return Refusal(refusal.reason, f"{card}: {refusal.message}", refusal.advice)
    return refusal


def _in_use(seen: Observation, on_card: Observation, card: Card) -> Refusal | None:
    """Return a refusal that says who works on the card, or None. `on_card` is the observation of that card alone."""
    live = [holder.process for holder in on_card.holders if holder.live and holder.kind is not Kind.WORKER]
    if not (live or on_card.kept):
        return None
    jobs = [job for job in seen.jobs if job.live and card.minor in job.minors]
    names = [f"{job} ({job.condition.state.value})" for job in jobs] + _neighbours(live, seen)
    hung = [job for job in jobs if job.is_hung and not job.kept]
    advice = clearing(hung, seen) if hung else _WAIT_FOR_ENOUGH
    return Refusal(Reason.BUSY, f"{card} has {card.used_mib} MiB, for {listing(names or on_card.kept)}", advice)


def _neighbours(processes: Sequence[Process], seen: Observation) -> list[str]:
    return [f"container {process.container or 'node'}" for process in processes if process.container != seen.vmid]
