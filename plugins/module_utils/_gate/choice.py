# SPDX-License-Identifier: GPL-3.0-or-later
"""Which cards a gate may have: those that are clean, healthy and not claimed, and of them the closest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._jobs.policy import Policy
from .._model.cards import Card, ClaimOwner
from .._model.errors import Reason, Refusal
from .._model.jobs import Kind
from .._model.observation import Observation
from .._model.text import counted, listing, ranges, spoken
from .._reset import decide
from .._reset.decide import Attempts, Step
from .fitness import health_refusal
from .verdict import clearing, unreadable, verdict

_WAIT = "wait for it, for up to gpu_reset_timeout, with prelaunch.yml -e gpu_reset_live_jobs=wait"


def next_step(
    seen: Observation, policy: Policy, tried: Attempts, owner: ClaimOwner | None, need: int | None
) -> Step | Refusal:
    """A reset's next step, among claims and for a caller who needs only some of the cards."""
    may_wait = policy.live_jobs == "wait" and not tried.waited
    if not need:
        refusal = claimed(seen, owner)
        return Step.WAIT if refusal and may_wait else refusal or decide.next_step(seen, policy, tried)
    rest, lack = usable(seen, owner), shortage(seen, policy.tolerance_mib, owner, need)
    step = decide.next_step(rest, policy, tried) if rest.cards else None
    helps = (lack or policy.restart == "always") and len(rest.cards) >= need and not claimed(seen, owner)
    if step is Step.RELEASE or (step is Step.RESTART and helps):
        return step
    if lack is None:
        return Step.VERIFY
    if lack.reason is Reason.DIRTY and isinstance(step, Refusal):  # why the leftovers stay
        return Refusal(step.reason, f"{lack.message}: {step.message}", step.advice, lack.details)
    return Step.WAIT if may_wait and lack.reason in (Reason.BUSY, Reason.CLAIMED) else lack


def claimed_by_others(seen: Observation, owner: ClaimOwner | None) -> list[Card]:
    return [card for card in seen.cards if card.uuid in seen.claims and seen.claims[card.uuid].owner != owner]


def claimed(seen: Observation, owner: ClaimOwner | None) -> Refusal | None:
    cards = claimed_by_others(seen, owner)
    if not cards:
        return None
    groups: dict[str, list[int]] = {}
    for card in cards:
        groups.setdefault(_claim_words(seen, card), []).append(card.index)
    message = "; ".join(f"GPU {ranges(indexes)} {words}" for words, indexes in groups.items())
    return Refusal(Reason.CLAIMED, message, f"{_WAIT}; if the claim is yours, give its name as gpu_reset_claim")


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
    else:  # what would pass by itself, if that is enough
        passing = [each for each in obstacles if each.reason in (Reason.CLAIMED, Reason.BUSY)]
        lasting = [each for each in obstacles if each not in passing]
        passing.sort(key=lambda each: (each.reason is Reason.BUSY, each.advice == _WAIT))
        cause = passing[0] if passing[need - number - 1 :] else lasting[0]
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
    return f"is claimed by {name} in container {vmid}, for {spoken(claim.seconds_left(seen.read_at))} more"


def _obstacle(seen: Observation, card: Card, tolerance_mib: int, owner: ClaimOwner | None) -> Refusal | None:
    one = seen.on({card.minor})
    if refusal := claimed(one, owner) or unreadable(one) or health_refusal(one):
        return refusal
    live = [holder for holder in one.holders if holder.live and holder.kind is not Kind.WORKER]
    if live or one.kept:
        jobs = [
            f"{job} ({job.condition.state.value})" for job in seen.jobs if job.live and card.minor in job.minors
        ] + [f"container {h.process.container or 'node'}" for h in live if h.process.container != seen.vmid]
        hung = [job for job in seen.jobs if job.is_hung and not job.kept and card.minor in job.minors]
        advice = clearing(hung, seen) if hung else _WAIT
        return Refusal(Reason.BUSY, f"{card} has {card.used_mib} MiB, for {listing(jobs or one.kept)}", advice)
    refusal = verdict(one, tolerance_mib)
    if refusal and str(card) not in refusal.message:
        return Refusal(refusal.reason, f"{card}: {refusal.message}", refusal.advice)
    return refusal
