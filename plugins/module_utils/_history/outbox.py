# SPDX-License-Identifier: GPL-3.0-or-later
"""The events that wait to be delivered, and the lasting states that have been told. They lie under /run.

The node keeps them, as a controller may be a new container at each pass.
"""

from __future__ import annotations

import contextlib
import json
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._linux import procfs, state
from .._linux.clock import Deadline
from .._model.errors import Refusal
from .events import Events

FORMAT = 1
_LEASE_SECONDS = 600  # for which an event that is on its way goes to no other run
_KEPT_SECONDS = 7 * 24 * 3600
_MOST_WAITING = 50


def exchange(vmid: int | None, events: Events) -> list[dict[str, Any]]:
    """Add what is new, and return all that the caller is to deliver."""
    now = time.time()
    with contextlib.suppress(OSError, Refusal), _editing(vmid) as box:
        new = list(events.happened)
        for subject, states in events.states.items():
            new += [event for name, event in states.items() if name not in box["told"].get(subject, ())]
            box["told"][subject] = sorted(states)
        box["waiting"] += [{**event, "id": secrets.token_hex(8), "at": now, "lease": 0, "sent_to": []} for event in new]
        box["waiting"] = [each for each in box["waiting"] if each["at"] > now - _KEPT_SECONDS][-_MOST_WAITING:]
        due = [each for each in box["waiting"] if each["lease"] < now]
        for event in due:
            event["lease"] = now + _LEASE_SECONDS
        return due
    # Without a store, only what has just happened can be told once.
    return [{**event, "id": "", "at": now, "sent_to": []} for event in events.happened]


def settle(vmid: int | None, receipts: Mapping[str, Sequence[str] | None]) -> None:
    """Drop each event whose receipt is None. Any other lists where it has arrived, and the rest is tried again."""
    with _editing(vmid) as box:
        box["waiting"] = [
            {**each, "lease": 0, "sent_to": receipts[each["id"]]} if each["id"] in receipts else each
            for each in box["waiting"]
            if receipts.get(each["id"], ()) is not None
        ]


@contextlib.contextmanager
def _editing(vmid: int | None) -> Iterator[dict[str, Any]]:
    path, empty = f"{state.RUN_DIRECTORY}/outbox/{vmid or 'local'}.json", {"format": FORMAT, "told": {}, "waiting": []}
    with state.locked("outbox", Deadline(10), "another run", lambda _: None):
        try:
            box = json.loads(procfs.text(path))
        except ValueError:
            box = None
        box = box if isinstance(box, dict) and box.keys() >= empty.keys() and box["format"] == FORMAT else empty
        yield box
        state.write_json(path, box, synced=False)
