# SPDX-License-Identifier: GPL-3.0-or-later
"""What in an outcome people should be told of."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._model.row_types import Event, Row
from .._outcome import shown
from .._outcome.outcome import Outcome


class Events(NamedTuple):
    """An event has its `kind`, and what is known of `command`, `user`, `why`, `where` and `log`."""

    happened: list[Event]
    states: dict[str, dict[str, Event]]  # those that last, by subject and id; only the subjects that this run could see


def of(outcome: Outcome) -> Events:
    row = shown.with_cards(outcome)
    down: dict[str, Event] = {"down": {"kind": "down", "why": row["message"]}} if row.get("left_down") else {}
    states: dict[str, dict[str, Event]] = {"container": down} if down or outcome.readings.first else {}
    if outcome.readings.first:
        faults = [f"{card}: {fault}" for card in outcome.readings.first.cards for fault in card.faults]
        states["cards"] = {why: {"kind": "card_lost", "why": why} for why in (*row["lost_gpus"], *faults)}
    return Events(list(_happened(row)), states)


def _happened(row: Row) -> Iterator[Event]:
    """Yield an event for each job that was ended as hung or unused. A run has events of its own."""
    for job in row["jobs"]:
        if job["ended"] and not job["run"] and (job["ended_because"] or job["state"] == "hung"):
            yield {
                "kind": "ended",
                "command": job["command"],
                "user": job["user"],
                "why": job["ended_because"] or "it was hung",
                "where": next((stack["where"] for stack in job["stacks"]), None),
                "log": job["log"],
            }
