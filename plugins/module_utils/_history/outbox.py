# SPDX-License-Identifier: GPL-3.0-or-later
"""The events that wait to be delivered, and the lasting states that have been told.

The node keeps them on its disk, because the node may reboot, and the controller may be a new container each time.
"""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from .._linux import state, store
from .._linux.clock import Deadline
from .._model.errors import Refusal
from .._model.row_types import Event, Receipt
from .._model.seam import key_of
from .events import Events

_LEASE_SECONDS = 600  # for this long, an event that is on its way goes to no other playbook
_KEPT_SECONDS = 24 * 3600  # an event is dropped after this long if no playbook sends it
_MOST_WAITING = 50


@dataclass
class _Box:
    """One container's outbox."""

    told: dict[str, list[str]] = field(default_factory=dict)  # by subject, the names of the states that were told
    waiting: list[Event] = field(default_factory=list)

    def add(self, events: Iterable[Event], now: float) -> None:
        """Add the events, except any whose id is waiting already."""
        known = {event["id"] for event in self.waiting}
        fresh: list[Event] = [{"id": secrets.token_hex(8), **event, "at": now, "lease": 0} for event in events]
        waiting = [*self.waiting, *(event for event in fresh if event["id"] not in known)]
        self.waiting = [event for event in waiting if event["at"] > now - _KEPT_SECONDS][-_MOST_WAITING:]


def post(vmid: int | None, event: Event) -> None:
    """Keep an event for the next playbook that delivers messages."""
    with _editing(vmid) as box:
        box.add([event], time.time())


def exchange(vmid: int | None, events: Events) -> list[Event]:
    """Add the container's new events to its outbox, and return all the events that the caller is to deliver."""
    now = time.time()
    with contextlib.suppress(OSError, Refusal), _editing(vmid) as box:
        new = list(events.happened)
        for subject, states in events.states.items():
            told = box.told.get(subject, ())
            new += [event for name, event in states.items() if event and name not in told]
            box.told[subject] = sorted(name for name, event in states.items() if event or name in told)
        box.add(new, now)
        due = [event for event in box.waiting if event["lease"] < now]
        for event in due:
            event["lease"] = now + _LEASE_SECONDS
        return due
    # Without the outbox, a lasting state would be told at every look. So we tell only what has just happened.
    unstored = _Box()
    unstored.add(events.happened, now)
    return unstored.waiting


def settle(vmid: int | None, receipts: Mapping[str, Receipt | None]) -> None:
    """Drop each event whose receipt is None. Leave the other events for the next playbook to try again."""
    with _editing(vmid) as box:
        box.waiting = [event for event in box.waiting if receipts.get(event["id"], ()) is not None]
        for event in box.waiting:
            if receipt := receipts.get(event["id"]):
                event["lease"] = 0
                event["sent_to"] = receipt["sent_to"]
                event["tried_at"] = receipt["tried_at"]


@contextlib.contextmanager
def _editing(vmid: int | None) -> Iterator[_Box]:
    def parse(stored: dict[str, Any]) -> _Box:
        return _Box(dict(stored["told"]), list(stored["waiting"]))

    path = f"{state.STATE_DIRECTORY}/outbox/{key_of(vmid)}.json"
    earlier_path = f"{state.RUN_DIRECTORY}/outbox/{key_of(vmid)}.json"  # where release 1.2.0 kept it
    with state.locked("outbox", Deadline(10), "another playbook", lambda _: None):
        box = store.read(path, parse) or store.read(earlier_path, parse) or _Box()
        before = asdict(box)
        yield box
        if asdict(box) != before:
            store.write(path, asdict(box))
