# SPDX-License-Identifier: GPL-3.0-or-later
"""The history of all containers as one list, newest first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...module_utils._history import past
from ...module_utils._model.row_types import Row
from .._planning.rows import title
from . import job_lines
from .layout import labelled


def lines(rows: Sequence[Row]) -> Iterator[str]:
    events = [(event, row) for row in rows for event in row.get("history", ())]
    for event, row in sorted(events, key=lambda pair: pair[0]["file"].rpartition("/")[2], reverse=True):
        yield f"{event['time']}  {title(row)}  {_outcome(event['outcome'])}"
        yield from labelled("asked by", [past.asker(event["asked_by"]) if event["asked_by"] else "not recorded"])
        for job in event["jobs"]:
            yield from labelled("job" if job["live"] else "leftover", [job_lines.headline(job), *job_lines.stacks(job)])
            yield from labelled("because", [job.get("ended_because") or ""])
        yield from (*labelled("evidence", [event["file"]]), "")
    for row in rows:
        notes = row["warnings"] if "history" in row else [row["message"], row["advice"]]
        yield from (f"{title(row)}: {note}" for note in notes if note)
    if not events and all("history" in row for row in rows):
        yield "The history has no such entry."


def _outcome(outcome: dict[str, Any] | None) -> str:
    if outcome is None:
        return "the outcome was not recorded"
    steps = {event["step"] for event in outcome["timeline"]}
    means = [word for word in ("SIGTERM", "SIGKILL") if word.lower() in steps]
    if outcome["action"] == "restarted":
        means.append("a restart")
    return (
        f"{', '.join(means) or 'no signal'}; then {'ready' if outcome['ready'] else 'not ready'} ({outcome['reason']})"
    )
