# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's claims, by card UUID. They lie under /run, so a reboot ends them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._linux import procfs, state, store
from .._linux.clock import Deadline
from .._model.cards import TOGETHER_PREFIX, Card, Claim, ClaimingRun, ClaimOwner

_LOCK_SECONDS = 120


def load() -> dict[str, Claim]:
    def parse(stored: dict[str, Any]) -> dict[str, Claim]:
        claims = stored["claims"] if "format" in stored else stored  # release 1.1.0 stored nothing but the claims
        return {uuid: _parsed(claim) for uuid, claim in claims.items()}

    return store.read(_path(), parse) or {}


@contextlib.contextmanager
def editing() -> Iterator[dict[str, Claim]]:
    """Yield the claims, and then store the changes. No other gate of the node can take or drop a claim meanwhile."""
    with state.locked("claims", Deadline(_LOCK_SECONDS), "another gate", lambda _: None):
        before = load()
        claims = dict(before)
        yield claims
        if claims != before:
            stored = {uuid: _plain(claim) for uuid, claim in claims.items()}
            store.write(_path(), {"claims": stored})


def held_by(claims: Mapping[str, Claim], owner: ClaimOwner | None) -> list[str]:
    """Return the UUIDs of the cards that the owner has claimed."""
    return [uuid for uuid, claim in claims.items() if claim.owner == owner]


def drop(owner: ClaimOwner | None) -> None:
    """Drop the owner's claims, except those that have passed to a run."""
    if owner:
        with contextlib.suppress(OSError), editing() as claims:
            for uuid in held_by(claims, owner):
                if claims[uuid].run is None:
                    del claims[uuid]


def _has_lost_its_run(claim: Claim) -> bool:
    run = claim.run
    if run is None:
        return False
    return not (procfs.is_populated(run.cgroup) if run.cgroup else procfs.is_running(run.pid, run.start))


def _path() -> str:
    return f"{state.RUN_DIRECTORY}/claims.json"


def _parsed(stored: Mapping[str, Any]) -> Claim:
    run = ClaimingRun(*stored["run"]) if stored.get("run") else None
    settled = None if stored["settled"] is None else float(stored["settled"])
    return Claim(
        ClaimOwner(stored["name"], stored["vmid"]),
        float(stored["until"]),
        settled,
        list(stored["known"]),
        run,
        stored.get("spare_until"),
    )


def _plain(claim: Claim) -> dict[str, Any]:
    run = {"run": claim.run, "spare_until": claim.spare_until} if claim.run else {}
    return {**claim.owner._asdict(), "until": claim.until, "settled": claim.settled, "known": claim.known, **run}


def still_valid(stored: Mapping[str, Claim], cards: Mapping[str, Card], read_at: float) -> dict[str, Claim]:
    """Return the claims that still stand, given the `cards` as they were read at the time `read_at`.

    A claim ends when its time is up, when its run ends, or when a job takes the card. Once a run has taken one of its
    cards, it holds the other cards only until their `spare_until`.
    """
    taken = {uuid for uuid, claim in stored.items() if uuid in cards and _is_taken(claim, cards[uuid], read_at)}
    runs_with_a_card = {stored[uuid].run for uuid in taken}
    valid = {}
    for uuid, claim in stored.items():
        is_spare = claim.run is not None and claim.run in runs_with_a_card
        until = min(claim.until, claim.spare_until or read_at) if is_spare else claim.until
        if uuid not in taken and read_at < until and not _has_lost_its_run(claim):
            valid[uuid] = claim._replace(until=until)
    return valid


def _is_taken(claim: Claim, card: Card, read_at: float) -> bool:
    """Tell whether a job has come to the card. Until the claim is settled, a new context is its own gate's probe."""
    return bool(card.clients.keys() - set(claim.known)) and claim.settled is not None and read_at > claim.settled


def drop_those_of_a_launch(vmid: int | None, cards: Collection[str]) -> None:
    """Drop the container's claims on these cards that were made in vain for its part of a run on several machines."""
    with editing() as claims:
        for uuid in claims.keys() & cards:
            if claims[uuid].owner.vmid == vmid and claims[uuid].owner.name.startswith(TOGETHER_PREFIX):
                del claims[uuid]
