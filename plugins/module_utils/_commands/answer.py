# SPDX-License-Identifier: GPL-3.0-or-later
"""From each container's outcome to what a module returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._model.errors import FAILURES_TO_LOOK, Reason, Refusal, unexpected
from .._model.row_types import Row
from .._model.text import counted
from .._outcome import shown
from .._outcome.outcome import Address, Outcome
from .._request.request import Request

Answer = dict[str, Any]


def answer_to(options: Mapping[str, Any], work: Callable[[Request], Answer], *, check_mode: bool) -> Answer:
    try:
        return work(Request.parse(options, check_mode=check_mode))
    except Refusal as refusal:
        return _of_refusal(refusal, in_role=bool(options["_role"]))
    except Exception as error:
        return _of_refusal(unexpected(error), in_role=bool(options["_role"]))


def of_cards(request: Request, outcomes: Sequence[Outcome], *, only_looks: bool = False) -> Answer:
    """Return the answer of a command that reads the cards. With `only_looks`, a dirty card is no failure."""
    rows = _rows(request, outcomes, shown.with_cards)
    failed = [
        row
        for row, outcome in zip(rows, outcomes)
        if _fails(row) and not outcome.handover.awaits_verification
        if not only_looks or row["reason"] in FAILURES_TO_LOOK
    ]
    judged = [row for row in rows if not row["skipped"]]
    answer = _answer(request, rows, failed, lambda row: row["message"] or "clean")
    return {**answer, "ready": bool(judged) and all(row["ready"] for row in judged)}


def of_caches(request: Request, outcomes: Sequence[Outcome]) -> Answer:
    rows = _rows(request, outcomes, shown.without_cards)
    for row in rows:
        row["entries"] = sum(cache["entries"] for cache in row.get("caches", ()))
        row["bytes"] = sum(cache["bytes"] for cache in row.get("caches", ()))
    failed = list(filter(_fails, rows))
    return _answer(request, rows, failed, lambda row: f"{row['entries']} cache entries, {row['bytes']} bytes")


def of_history(request: Request, outcomes: Sequence[Outcome]) -> Answer:
    rows = _rows(request, outcomes, shown.without_cards)
    failed = list(filter(_fails, rows))
    return _answer(request, rows, failed, lambda row: counted(len(row["history"]), "entry", "entries"))


def _rows(request: Request, outcomes: Sequence[Outcome], show: Callable[[Outcome], Row]) -> list[Row]:
    rows = []
    for outcome in outcomes:
        row = show(outcome)
        row["skipped"] = row["skippable"] and request.means_all
        rows.append(shown.with_handover(row, outcome) if request.in_role else row)
    return rows


def _fails(row: Row) -> bool:
    return bool(row["refused"] and not row["skipped"])


def _answer(request: Request, rows: Sequence[Row], failed: Sequence[Row], success: Callable[[Row], str]) -> Answer:
    judged = [row for row in rows if not row["skipped"]]
    if not judged:
        return {
            **_of_refusal(Refusal(Reason.BAD_INPUT, "no container matched", "pct list"), in_role=request.in_role),
            "containers": rows,
        }
    worst = min(failed or judged, key=lambda row: (bool(row.get("ready")), row.get("reason") == Reason.CLEAN.value))
    alone = len(rows) == 1 and not request.in_role
    repeated = worst.keys() - {"warnings", "skipped", "started"} if alone else worst.keys() & {"reason"}
    sentences = (_complaint(row) if row["refused"] else f"{_place(row)}: {success(row)}" for row in failed or judged)
    return {
        **{key: value for key, value in worst.items() if key in repeated},
        "containers": rows,
        "changed": any(row["changed"] for row in rows) and not request.role.counts,
        "failed": bool(failed),
        "msg": "\n".join(sentences),
        "diff": _diff(judged),
    }


def _of_refusal(refusal: Refusal, *, in_role: bool) -> Answer:
    outcome = Outcome(Address("", None))
    outcome.finish(refusal)
    row = shown.without_cards(outcome)
    said: Answer = {"reason": row["reason"], "message": row["message"], "advice": row["advice"]}
    if in_role:
        said["_handover"] = shown.with_handover(row, outcome)["_handover"]
    return {**said, "ready": False, "changed": False, "failed": True, "msg": _complaint(row)}


def _complaint(row: Row) -> str:
    lines = [f"{row['message']} [{row['reason']}]", *row["details"]]
    return "\n".join([*lines, f"Next: {row['advice']}"] if row["advice"] else lines)


def _place(row: Row) -> str:
    return f"{row['node']}/{row['vmid'] or 'local'}"


def _diff(rows: Sequence[Row]) -> dict[str, str]:
    pairs = [pair for row in rows if "gpus" in row for pair in _card_changes(row)]
    for cache in (cache for row in rows for cache in row.get("caches", ()) if cache["entries"]):
        before = f"{cache['path']}: {cache['entries']} entries, {cache['bytes']} bytes\n"
        pairs.append((before, f"{cache['path']}: 0 entries, 0 bytes\n"))
    return {"before": "".join(before for before, _after in pairs), "after": "".join(after for _before, after in pairs)}


def _card_changes(row: Row) -> list[tuple[str, str]]:
    """Return a line before and a line after, for each card and each holder."""
    place = _place(row)
    predicted = row["plan"] and not row["refused"]
    pairs = [
        (
            f"{place} GPU {gpu['index']}: {gpu['used_mib_before']} MiB\n",
            f"{place} GPU {gpu['index']}: {gpu['kept_mib'] if predicted else gpu['used_mib']} MiB\n",
        )
        for gpu in row["gpus"]
    ]
    for holder in row["holders"]:
        line = f"{place} holder {holder['pid']} {holder['name']} ({holder['kind']})\n"
        stays = holder["kept"] or not (row["ready"] or predicted)
        pairs.append((line, line if stays else ""))
    return pairs
