# SPDX-License-Identifier: GPL-3.0-or-later
"""From each container's outcome to what a module returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._model.errors import FAILURES_TO_LOOK, Reason, Refusal, unexpected
from .._model.text import counted
from .._outcome.outcome import Outcome
from .._request.request import Request

Row = dict[str, Any]
_NO_VERDICT = (
    "ready",
    "gpus",
    "lost_gpus",
    "holders",
    "monitors",
    "jobs",
    "ends",
    "stops",
    "checks",
    "timeline",
    "plan",
    "action",
)


def answer_to(options: Mapping[str, Any], work: Callable[[Request], Row], *, check_mode: bool) -> Row:
    try:
        return work(Request.parse(options, check_mode=check_mode))
    except Refusal as refusal:
        return of_refusal(refusal)
    except Exception as error:
        return of_refusal(unexpected(error))


def of_outcomes(request: Request, outcomes: Sequence[Outcome], *, looks: bool = False, unread: bool = False) -> Row:
    """`looks`: a dirty card is no failure. `unread`: the cards were not read, so nothing is said of them."""
    rows = [outcome.as_dict(with_handover=request.in_role) for outcome in outcomes]
    for row in rows:
        row["skipped"] = row["skippable"] and request.means_all
    judged = [row for row in rows if not row["skipped"]]
    failed = [
        row
        for row, outcome in zip(rows, outcomes)
        if row["refused"] and not row["skipped"] and not outcome.handover.awaits_verification
        if not looks or row["reason"] in FAILURES_TO_LOOK
    ]
    if not judged:
        return {**of_refusal(Refusal(Reason.BAD_INPUT, "no container matched", "pct list")), "containers": rows}

    changed = any(row["changed"] for row in rows) and not request.role.counts
    parts = [_cache_diff(judged)] if unread else [_gpu_diff(judged), _cache_diff(judged)]
    diff = {side: "".join(part[side] for part in parts) for side in ("before", "after")}
    for row in rows if unread else ():
        if "history" not in row:
            row.update({key: sum(cache[key] for cache in row.get("caches", ())) for key in ("entries", "bytes")})
        for key in (*_NO_VERDICT, *(() if row["refused"] else ("reason",))):
            del row[key]
    first = (
        failed or sorted(judged, key=lambda row: (bool(row.get("ready")), row.get("reason") == Reason.CLEAN.value))
    )[0]
    single = {key: value for key, value in first.items() if key not in ("warnings", "skipped", "started")}
    verdict = {} if unread else {"ready": all(row["ready"] for row in judged)}
    return {
        **(
            single
            if len(rows) == 1 and not request.in_role
            else {key: first[key] for key in ("reason",) if key in first}
        ),
        **verdict,
        "containers": rows,
        "changed": changed,
        "failed": bool(failed),
        "msg": "\n".join(_sentence(row) for row in failed or judged),
        "diff": diff,
    }


def of_refusal(refusal: Refusal) -> Row:
    outcome = Outcome("", None)
    outcome.finish(refusal)
    row = outcome.as_dict()
    kept = {key: row[key] for key in ("ready", "reason", "message", "advice")}
    return {**kept, "changed": False, "failed": True, "msg": _sentence(row)}


def _sentence(row: Row) -> str:
    if not row["refused"] and "history" in row:
        return f"{row['node']}/{row['vmid'] or 'local'}: {counted(len(row['history']), 'entry', 'entries')}"
    if not row["refused"] and "entries" in row:
        return f"{row['node']}/{row['vmid'] or 'local'}: {row['entries']} cache entries, {row['bytes']} bytes"
    if not row["refused"]:
        return f"{row['node']}/{row['vmid'] or 'local'}: {row['message'] or 'clean'}"
    lines = [f"{row['message']} [{row['reason']}]", *row["details"]]
    return "\n".join([*lines, f"Next: {row['advice']}"] if row["advice"] else lines)


def _gpu_diff(rows: Sequence[Row]) -> dict[str, str]:
    before, after = [], []
    for row in rows:
        place = f"{row['node']}/{row['vmid'] or 'local'}"
        gone = row["ready"] or (row["plan"] and not row["refused"])
        for gpu in row["gpus"]:
            before.append(f"{place} GPU {gpu['index']}: {gpu['used_mib_before']} MiB\n")
            after.append(
                f"{place} GPU {gpu['index']}: {gpu['kept_mib'] if row['plan'] and gone else gpu['used_mib']} MiB\n"
            )
        for each in row["holders"]:
            before.append(f"{place} holder {each['pid']} {each['name']} ({each['kind']})\n")
            after += before[-1:] if each["kept"] or not gone else []
    return {"before": "".join(before), "after": "".join(after)}


def _cache_diff(rows: Sequence[Row]) -> dict[str, str]:
    purged = [cache for row in rows for cache in row.get("caches", ()) if cache["entries"]]
    return {
        "before": "".join(f"{cache['path']}: {cache['entries']} entries, {cache['bytes']} bytes\n" for cache in purged),
        "after": "".join(f"{cache['path']}: 0 entries, 0 bytes\n" for cache in purged),
    }
