# SPDX-License-Identifier: GPL-3.0-or-later
"""The history of all containers and their runs as one list, newest first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...module_utils._history import past
from ...module_utils._model.errors import Reason
from ...module_utils._model.row_types import Event, HistoryRow, Row
from .._planning.rows import title
from . import job_lines, messages
from .layout import labelled

# After a stop of one run, nobody has looked whether the cards are ready.
_OF_RUNS_ALONE = tuple(
    reason.value for reason in (Reason.NO_RUN, Reason.RUNNING, Reason.FINISHED, Reason.RETRY_DUE, Reason.GAVE_UP)
)


def lines(rows: Sequence[Row]) -> Iterator[str]:
    entries = [(entry, row) for row in rows for entry in row.get("history", ())]
    for entry, row in sorted(entries, key=lambda pair: pair[0]["file"].rpartition("/")[2], reverse=True):
        event = entry["run_event"]
        yield f"{entry['time']}  {title(row)}  {messages.headline(event) if event else _outcome(entry['outcome'])}"
        yield from _of_run_event(event, entry) if event else _of_ended_jobs(entry)
        yield ""
    for row in rows:
        notes = row["warnings"] if "history" in row else [row["message"], row["advice"]]
        yield from (f"{title(row)}: {note}" for note in notes if note)
    if not entries and all("history" in row for row in rows):
        yield "The history has no such entry."


def _of_run_event(event: Event, entry: HistoryRow) -> Iterator[str]:
    if event["kind"] == "launched":
        yield from labelled("asked by", [_asker(entry)])
        yield from labelled("command", [event["command"]])
    yield from labelled("user", [event["user"] or ""])
    yield from labelled("why", [messages.why(event), *event.get("hints", ())])
    yield from labelled("stuck in", [event.get("where") or ""])
    yield from labelled("log", [event["log"] or "", *messages.log_lines(event)])
    yield from labelled("problem", [event.get("failure") or ""])
    yield from labelled("done", [messages.done(event)])


def _of_ended_jobs(entry: HistoryRow) -> Iterator[str]:
    yield from labelled("asked by", [_asker(entry)])
    for job in entry["jobs"]:
        yield from labelled("job" if job["live"] else "leftover", [job_lines.headline(job), *job_lines.stacks(job)])
        yield from labelled("run", [job.get("run") or ""])
        yield from labelled("notebook", [job.get("notebook") or ""])
        yield from labelled("because", [job.get("ended_because") or ""])
    yield from labelled("evidence", [entry["file"]])


def _asker(entry: HistoryRow) -> str:
    return past.asker(entry["asked_by"]) if entry["asked_by"] else "not recorded"


def _outcome(outcome: dict[str, Any] | None) -> str:
    if outcome is None:
        return "the outcome was not recorded"
    steps = {event["step"] for event in outcome["timeline"]}
    means = [word for word in ("SIGTERM", "SIGKILL") if word.lower() in steps]
    if outcome["action"] == "restarted":
        means.append("a restart")
    how = ", ".join(means) or "no signal"
    if outcome["reason"] in _OF_RUNS_ALONE:
        return how
    return f"{how}; then {'ready' if outcome['ready'] else 'not ready'} ({outcome['reason']})"
