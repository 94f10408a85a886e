# SPDX-License-Identifier: GPL-3.0-or-later
"""Runs in words: the table of all of them, one run in full, and a line for the status."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...module_utils._model.row_types import AttemptRow, Row, RunRow
from ...module_utils._model.runs import PLAINLY_RUNNING, RunFacts
from ...module_utils._model.seam import Handover
from ...module_utils._model.text import counted, listing, ranges, shortened, spoken
from .._planning.parts import RunPart, grouped, missing, whole_of
from .._planning.rows import place_of
from .layout import aligned, labelled

_COMMAND_WIDTH = 60
_LOG_WIDTH = 60
_MOST_OVER = 3


class JoinedRun(NamedTuple):
    """One run as a whole, with its part in each container."""

    whole: RunRow
    parts: Sequence[RunPart]


def runs_in(rows: Sequence[Row]) -> list[JoinedRun]:
    """Return the runs of these rows, with the parts of a run on several machines joined."""
    parts = (
        RunPart(
            "",
            str(row["vmid"]),
            row["host"],
            place_of(row),
            run,
            RunFacts(**Handover.of(row).runs.get(run["name"], {})),
        )
        for row in rows
        for run in row.get("runs", ())
    )
    return [JoinedRun(whole_of(its_parts), its_parts) for its_parts in grouped(parts).values()]


def state(run: RunRow) -> str:
    """Return the run's state, in capitals if it needs attention."""
    if run["gave_up"]:
        return f"{run['state'].upper()}, gave up"
    return run["state"].upper() if run["retry_due"] else run["state"]


def state_and_why(run: RunRow) -> str:
    return _with_why(state(run), run["why"])


def _with_why(word: str, why: str) -> str:
    return word if why == PLAINLY_RUNNING else f"{word}: {why}"


def table(runs: Sequence[JoinedRun]) -> list[str]:
    if not runs:
        return ["There is no run that was launched from here, or that the watchdog has taken on."]
    header = ("CONTAINER", "RUN", "USER", "STATE", "ATTEMPT", "RETRIES LEFT", "GPUS", "AGE", "LAST LINE OF ITS LOG")
    cells = [
        (
            listing((part.place for part in parts), 3),
            run["name"],
            run["user"],
            state(run),
            str(run["attempt"]),
            str(run["retries_left"]) if run["wanted"] else "-",
            " + ".join(ranges(part.row["gpus"]) or "-" for part in parts[:3]),
            spoken(run["age_seconds"]),
            shortened("".join(run["log_tail"][-1:]).strip(), _LOG_WIDTH),
        )
        for run, parts in runs
    ]
    return aligned([header, *cells], "<<<<>><><")


def in_full(joined: JoinedRun) -> Iterator[str]:
    """Yield all that is known of one run: its command, its parts, its attempts and the end of its log."""
    run, parts = joined
    yield f"{listing((part.place for part in parts), 3)}  {run['name']}  {state_and_why(run)}"
    yield from labelled("command", [run["command"]])
    yield from labelled("user", [run["user"]])
    watched = f"{counted(run['retries_left'], 'retry', 'retries')} left" if run["wanted"] else "it is no longer watched"
    yield from labelled("retries", [watched])
    if run.get("together"):
        places = [f"{part.place}  {_with_why(part.row['state'], part.row['why'])}" for part in parts]
        yield from labelled("parts", [*places, *(f"{place}  was not reached" for place in missing(parts))])
    yield from labelled("attempts", [_attempt(attempt) for attempt in run["attempts"]])
    yield from labelled("stuck in", [run["where"] or ""])
    yield from labelled("cause", run["hints"])
    yield from labelled("log", [run["log"], *(f"| {line}" for line in run["log_tail"])])


def _attempt(attempt: AttemptRow) -> str:
    end = f" to {attempt['ended']}" if attempt["ended"] else ""
    return f"{attempt['number']}  {attempt['started']}{end}  {_with_why(attempt['state'], attempt['why'])}"


def for_status(runs: Sequence[RunRow]) -> list[str]:
    """Return a line for each watched run, and for the latest few of the runs that are over."""
    over = [run for run in runs if not run["wanted"]][:_MOST_OVER]
    return [
        f"{run['name']}  attempt {run['attempt']}  {run['user']}  {state_and_why(run)}; log {run['log']}"
        for run in runs
        if run["wanted"] or run in over
    ]


def down(row: Row) -> list[RunRow]:
    """Return the container's watched runs that have died or are stuck."""
    return [run for run in row.get("runs", ()) if run["gave_up"] or run["retry_due"]]
