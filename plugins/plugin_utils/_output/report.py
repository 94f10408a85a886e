# SPDX-License-Identifier: GPL-3.0-or-later
"""From the calls and their results to the report."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypedDict, cast

from ...module_utils._model.advice import Advice, limit_to
from ...module_utils._model.errors import FAILURES_TO_LOOK, PASSING_OBSTACLES, Problem, Reason, bad_input, problem_of
from ...module_utils._model.row_types import Row
from ...module_utils._model.seam import Handover
from ...module_utils._model.text import listing, printable_tree, timestamp
from .._planning.calls import Call
from .._planning.guards import breaker
from .._planning.inventory import Inventory
from .._planning.invocation import Invocation
from .._planning.moves import Entry, without_phantoms
from .._planning.rows import title
from .advice import Adviser
from .standing import has_broken_card

SCHEMA = 1
STATES = ("ready", "not_ready", "skipped", "unreachable", "not_reached")
_PRIVATE_KEYS = (
    "refused",
    "skippable",
    "skipped",
    "verified",
    "entries",
    "bytes",
    "_handover",
    "unreachable",
    "unreached",
    "died",
    "verdict_is_earlier",
)
ROW_KEYS = tuple(key for key in Row.__annotations__ if key not in _PRIVATE_KEYS)


class Error(TypedDict):
    """The refusal of a whole playbook, with its advice spelt out."""

    reason: str
    message: str
    advice: str


class Report(TypedDict):
    """What docs/report.md describes."""

    schema: int
    playbook: str
    check_mode: bool
    started: str
    seconds: float
    ready: bool
    counts: dict[str, int]
    error: Error | None
    containers: list[Row]


def entries_of(
    calls: Sequence[tuple[Invocation, Call]], invocation: Invocation, inventory: Inventory, adviser: Adviser
) -> list[Entry]:
    """Return one for each container, also for those that the run never got to. Each call comes with its own run."""
    rows = (row for _, call in calls for row in call.rows.values())
    halted = (
        breaker(rows, invocation.settings["max_fail_percent"])
        if invocation.playbook == "reset_fleet" and not invocation.error
        else ""
    )
    found = [entry for own, call in calls for entry in _entries(call, replace(own, error=invocation.error), halted)]
    # Two hosts may have asked for the same container. The worse news counts, and else the call that did something.
    found.sort(key=lambda each: (each.row["state"] != "not_reached", each.row["failed"], each.row["changed"]))
    unique: dict[tuple[str, int | str], Entry] = {}
    for entry in found:
        key = (entry.row["host"], entry.row["vmid"] or entry.row["name"])
        unique[key] = Entry(entry.row, entry.owners + unique[key].owners if key in unique else entry.owners)
    kept = without_phantoms(list(unique.values()), [call for _, call in calls], inventory)
    for entry in kept:
        entry.row["advice"] = adviser.spell(Handover.of(entry.row).advice, entry.row, entry.owners)
    return sorted(kept, key=lambda each: (_natural(each.row["host"]), each.row["vmid"] or 0))


def build(rows: Sequence[Row], invocation: Invocation, spell: Callable[[Advice], str]) -> Report:
    problem = invocation.error or (None if rows and invocation.kind.gives_orders else nothing_matched(rows))
    counts = Counter(row["state"] for row in rows)
    error: Error | None = None
    if problem:
        message = problem["message"] + _already_ended(rows, invocation)
        error = {"reason": problem["reason"], "message": message, "advice": spell(problem["advice"])}
    return {
        "schema": SCHEMA,
        "playbook": invocation.playbook,
        "check_mode": invocation.check_mode,
        "started": timestamp(invocation.started),
        "seconds": round(time.time() - invocation.started, 1),
        "ready": error is None and all_ready(rows),
        "counts": {state: counts[state] for state in STATES},
        "error": printable_tree(error),
        "containers": [public(row) for row in rows],
    }


def public(row: Row) -> Row:
    return cast(Row, printable_tree({key: value for key, value in row.items() if key in ROW_KEYS}))


def all_ready(rows: Sequence[Row]) -> bool:
    judged = [row["ready"] for row in rows if row["state"] != "skipped"]
    return bool(judged) and all(judged)


def nothing_matched(rows: Sequence[Row]) -> Problem | None:
    if any(row["state"] != "skipped" for row in rows):
        return None
    skipped = f" (all {len(rows)} were skipped)" if rows else ""
    advice = Handover.of(rows[0]).advice if len(rows) == 1 else []
    return problem_of(
        bad_input(f"no container matched{skipped}", advice or ["check vmid, ", limit_to(), " and gpu_reset_match_*"])
    )


def _already_ended(rows: Sequence[Row], invocation: Invocation) -> str:
    """Return what a refusal must add. Under `serial` or `free`, earlier hosts have done their work by then."""
    if not (rows and invocation.error):
        return ""
    ended = [title(row) for row in rows if any(job["ended"] and job["live"] for job in row["jobs"])]
    if ended:
        return f"; live jobs were already ended in {listing(ended, 50)}"
    return (
        "; no live job was ended"
        if invocation.in_turns or any(row["changed"] for row in rows)
        else "; nothing was touched"
    )


def _entries(call: Call, invocation: Invocation, halted: str) -> Iterator[Entry]:
    rows = call.rows
    if not rows and not call.answered:
        why = (
            f"the breaker stopped the rollout: {halted}"
            if halted
            else "the run was refused"
            if invocation.error
            else ""
        )
        advice = "fix the failures, or raise gpu_reset_max_fail_percent" if halted else ""
        rows = {word: call.unreached_row(word, why, advice) for word in call.vmids}
    for key, row in rows.items():
        final: Row = {
            "caches": [],
            **row,
            "state": _state(row, invocation),
            "ready": row["ready"] and not invocation.error,
        }
        final["failed"] = _fails(final, call, invocation)
        final["warnings"] = list(dict.fromkeys([*invocation.notes, *row["warnings"]]))
        yield Entry(final, list(call.owners_of(key)))


def _fails(row: Row, call: Call, invocation: Invocation) -> bool:
    if row["state"] == "skipped":
        return False
    if invocation.kind.watches:
        has_failed = row["reason"] not in PASSING_OBSTACLES if row["refused"] else row["reason"] == Reason.GAVE_UP.value
        return has_failed or has_broken_card(row)
    if not row["refused"]:
        return False
    if invocation.kind.looks:
        broken = has_broken_card(row) or bool(row.get("left_down"))
        return row["reason"] in FAILURES_TO_LOOK or (broken and call.settings["fail_on_broken"])
    excused = invocation.playbook == "reset_fleet" and call.settings["busy_ok"]
    return not (excused and row["reason"] in (Reason.BUSY.value, Reason.CLAIMED.value) and not has_broken_card(row))


def _state(row: Row, invocation: Invocation) -> str:
    if row.get("unreached"):
        return "not_reached"
    if row.get("unreachable"):
        return "unreachable"
    if row.get("skipped") or (row["skippable"] and invocation.kind.skips):
        return "skipped"
    return "ready" if row["ready"] and not invocation.error else "not_ready"


def _natural(name: str) -> list[tuple[int, str]]:
    return [(int(digits or 0), text) for digits, text in re.findall(r"([0-9]{1,9})|([^0-9]+)", name)]
