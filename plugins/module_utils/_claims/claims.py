# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's claims, by card UUID. They lie under /run, so a reboot ends them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._linux import procfs, state
from .._linux.clock import Deadline
from .._model.cards import Card, Claim, ClaimingRun, ClaimOwner
from .._model.errors import Reason, Refusal

FORMAT = 1
_LOCK_SECONDS = 120


def load() -> dict[str, Claim]:
    try:
        stored = json.loads(procfs.text(_path()) or "{}")
        if "format" not in stored:  # release 1.1.0 stored nothing but the claims
            stored = {"format": FORMAT, "claims": stored}
        if stored["format"] == FORMAT:
            return {uuid: _parsed(claim) for uuid, claim in stored["claims"].items()}
        problem = f"has format {stored['format']}, of a newer release"
    except (ValueError, TypeError, KeyError, AttributeError):
        problem = "is damaged"
    raise Refusal(Reason.CANNOT_VERIFY, f"the claims' file {_path()} {problem}", f"to drop all claims: rm {_path()}")


@contextlib.contextmanager
def editing() -> Iterator[dict[str, Claim]]:
    """Yield the claims and store the changes. No other gate of the node can take or drop one meanwhile."""
    with state.locked("claims", Deadline(_LOCK_SECONDS), "another gate", lambda _: None):
        before = load()
        claims = dict(before)
        yield claims
        if claims != before:
            stored = {uuid: _plain(claim) for uuid, claim in claims.items()}
            state.write_json(_path(), {"format": FORMAT, "claims": stored}, synced=False)


def held_by(claims: Mapping[str, Claim], owner: ClaimOwner | None) -> list[str]:
    return [uuid for uuid, claim in claims.items() if claim.owner == owner]


def drop(owner: ClaimOwner | None) -> None:
    """Drop its claims, but for those that have passed to a run."""
    if owner:
        with editing() as claims:
            for uuid in held_by(claims, owner):
                if claims[uuid].run is None:
                    del claims[uuid]


def drop_those_of_runs(vmid: int | None, marks: Collection[str]) -> None:
    with editing() as claims:
        for uuid, claim in list(claims.items()):
            if claim.run and claim.run.mark in marks and claim.owner.vmid == vmid:
                del claims[uuid]


def has_lost_its_run(claim: Claim) -> bool:
    return claim.run is not None and not procfs.is_running(claim.run.pid, claim.run.start)


def _path() -> str:
    return f"{state.RUN_DIRECTORY}/claims.json"


def _parsed(stored: Mapping[str, Any]) -> Claim:
    run = ClaimingRun(*stored["run"]) if stored.get("run") else None
    settled = None if stored["settled"] is None else float(stored["settled"])
    return Claim(
        ClaimOwner(stored["name"], stored["vmid"]), float(stored["until"]), settled, list(stored["known"]), run
    )


def _plain(claim: Claim) -> dict[str, Any]:
    run = {"run": claim.run} if claim.run else {}
    return {**claim.owner._asdict(), "until": claim.until, "settled": claim.settled, "known": claim.known, **run}


def has_ended(claim: Claim, card: Card | None, read_at: float) -> bool:
    """By its time, or because a job has taken the card. Until it is settled, a context is its own gate's probe."""
    taken = card is not None and bool(card.clients.keys() - set(claim.known))
    return read_at >= claim.until or (taken and claim.settled is not None and read_at > claim.settled)
