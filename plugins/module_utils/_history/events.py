# SPDX-License-Identifier: GPL-3.0-or-later
"""What in an outcome people should be told of."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._model.row_types import Row, RunRow
from .._outcome import shown
from .._outcome.outcome import Outcome

Event = dict[str, Any]


class Events(NamedTuple):
    """An event has its `kind`, and what is known of `command`, `user`, `why`, `where` and `log`."""

    happened: list[Event]
    states: dict[str, dict[str, Event]]  # those that last, by subject and id; only the subjects that this run could see


def of(outcome: Outcome, *, watched: bool) -> Events:
    row = shown.with_cards(outcome)
    down = {"down": {"kind": "down", "why": row["message"]}} if row.get("left_down") else {}
    states: dict[str, dict[str, Event]] = {"container": down} if down or outcome.readings.first else {}
    if outcome.readings.first:
        faults = [f"{card}: {fault}" for card in outcome.readings.first.cards for fault in card.faults]
        states["cards"] = {why: {"kind": "card_lost", "why": why} for why in (*row["lost_gpus"], *faults)}
    if watched and "runs" in row:
        states["runs"] = dict(_of_runs(row["runs"]))
    return Events(list(_happened(row)), states)


def _of_runs(runs: list[RunRow]) -> Iterator[tuple[str, Event]]:
    for run in runs:
        gave_up = run["state"] in ("stuck", "crashed") and not run["retries_left"]
        if gave_up or run["state"] == "finished":
            kind = "gave_up" if gave_up else "finished"
            yield f"{kind} {run['attempt']} {run['log']} {run['command']}", _event(kind, run)


def _happened(row: Row) -> Iterator[Event]:
    launch = row.get("launch", {})
    if "because" in launch:
        failure = row["message"] if row["refused"] else None
        yield _event("started_again", launch, why=launch["because"], attempt=launch["attempt"], failure=failure)
        return
    for job in (job for job in row["jobs"] if job["ended"] and (job["ended_because"] or job["state"] == "hung")):
        where = next((stack["where"] for stack in job["stacks"]), None)
        yield _event("ended", job, why=job["ended_because"] or "it was hung", where=where)


def _event(kind: str, source: Mapping[str, Any], **more: Any) -> Event:
    return {"kind": kind, **{key: source.get(key) for key in ("command", "user", "why", "where", "log")}, **more}
