# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's claims, by card UUID. They lie under /run, so a reboot ends them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping

from .._core.model import Claim
from . import procfs, state
from .clock import Deadline

_PATH = f"{state.RUN_DIRECTORY}/claims.json"
_LOCK_SECONDS = 120


def load() -> dict[str, Claim]:
    stored = json.loads(procfs.text(_PATH) or "{}")
    return {uuid: Claim(**{key: claim[key] for key in Claim._fields}) for uuid, claim in stored.items()}


@contextlib.contextmanager
def editing() -> Iterator[dict[str, Claim]]:
    """No other gate of the node can take or drop a claim meanwhile."""
    with state.locked("claims", Deadline(_LOCK_SECONDS), "another gate", lambda _: None):
        before = load()
        claims = dict(before)
        yield claims
        if claims != before:
            state.write_json(_PATH, {uuid: claim._asdict() for uuid, claim in claims.items()}, synced=False)


def held_by(claims: Mapping[str, Claim], name: str | None, vmid: int | None) -> list[str]:
    """The cards that this name holds through this container."""
    return [uuid for uuid, claim in claims.items() if (claim.name, claim.vmid) == (name, vmid)]


def drop(name: str | None, vmid: int | None) -> None:
    if name:
        with editing() as claims:
            for uuid in held_by(claims, name, vmid):
                del claims[uuid]
