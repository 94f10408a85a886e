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
from .overview import has_broken_card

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
    """Return an entry for each container, even if the invocation never got to it.

    Each call comes with the invocation that made it.
    """
    why_halted = ""
    if invocation.playbook == "reset_fleet" and not invocation.error:
        rows = (row for _invocation, call in calls for row in call.rows.values())
        why_halted = breaker(rows, invocation.settings["max_fail_percent"])
    entries = [
        entry
        for made_by, call in calls
        for entry in _entries(call, replace(made_by, error=invocation.error), why_halted)
    ]
    entries = without_phantoms(_one_for_each_container(entries), [call for _invocation, call in calls], inventory)
    for entry in entries:
        entry.row["advice"] = adviser.spell(Handover.of(entry.row).advice, entry.row, entry.owners)
    return sorted(entries, key=lambda entry: (_natural(entry.row["host"]), entry.row["vmid"] or 0))


def _one_for_each_container(entries: Sequence[Entry]) -> list[Entry]:
    """Join the entries of hosts that have asked for the same container.

    The row with the worse news is kept, and else the row of the call that did something.
    """

    def weight(entry: Entry) -> tuple[bool, bool, bool]:
        return entry.row["state"] != "not_reached", entry.row["failed"], entry.row["changed"]

    unique: dict[tuple[str, int | str], Entry] = {}
    for entry in sorted(entries, key=weight):
        key = (entry.row["host"], entry.row["vmid"] or entry.row["name"])
        unique[key] = Entry(entry.row, entry.owners + unique[key].owners if key in unique else entry.owners)
    return list(unique.values())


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
    """Return the row as the report has it: without the private keys, and with printable text."""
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
    """Return the words that tell a refusal's reader what was done before it.

    Under `serial` or `free`, earlier hosts have done their work by the time that a later host is refused.
    """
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


def _entries(call: Call, invocation: Invocation, why_halted: str) -> Iterator[Entry]:
    """Yield the call's rows with their final state. `why_halted` is the breaker's reason, if it has tripped."""
    rows = call.rows
    if not rows and not call.answered:
        rows = {word: _unreached_row(call, word, invocation, why_halted) for word in call.vmids}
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


def _unreached_row(call: Call, word: str, invocation: Invocation, why_halted: str) -> Row:
    if why_halted:
        advice = "fix the failures, or raise gpu_reset_max_fail_percent"
        return call.unreached_row(word, f"the breaker stopped the rollout: {why_halted}", advice)
    return call.unreached_row(word, "the playbook was refused" if invocation.error else "")


def _fails(row: Row, call: Call, invocation: Invocation) -> bool:
    """Tell whether the row makes its hosts fail."""
    if row["state"] == "skipped":
        return False
    if invocation.kind.watches:
        return _fails_the_watchdog(row)
    if not row["refused"]:
        return False
    if invocation.kind.looks:
        broken = has_broken_card(row) or bool(row.get("left_down"))
        return row["reason"] in FAILURES_TO_LOOK or (broken and call.settings["fail_on_broken"])
    may_be_busy = invocation.playbook == "reset_fleet" and call.settings["busy_ok"]
    is_only_busy = row["reason"] in (Reason.BUSY.value, Reason.CLAIMED.value) and not has_broken_card(row)
    return not (may_be_busy and is_only_busy)


def _fails_the_watchdog(row: Row) -> bool:
    if row["refused"]:
        has_failed = row["reason"] not in PASSING_OBSTACLES or any(run["gave_up"] for run in row.get("runs", ()))
    else:
        has_failed = row["reason"] == Reason.GAVE_UP.value
    return has_failed or has_broken_card(row)


def _state(row: Row, invocation: Invocation) -> str:
    if row.get("unreached"):
        return "not_reached"
    if row.get("unreachable"):
        return "unreachable"
    if row.get("skipped") or (row["skippable"] and invocation.kind.skips):
        return "skipped"
    return "ready" if row["ready"] and not invocation.error else "not_ready"


def _natural(name: str) -> list[tuple[int, str]]:
    """Return a key that sorts pve2 before pve10."""
    return [(int(digits or 0), text) for digits, text in re.findall(r"([0-9]{1,9})|([^0-9]+)", name)]
