# SPDX-License-Identifier: GPL-3.0-or-later
"""From what a task has registered to rows. A task that was skipped, died or never ran leaves none that is ready."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils._model.advice import VERBOSITY, Part, extra_vars
from ...module_utils._model.errors import Reason, Refusal
from ...module_utils._model.row_types import Row
from ...module_utils._model.seam import Handover
from .calls import LOCAL, Call
from .rows import followed_by, with_advice

Answer = Mapping[str, Any]
_UNREAD: Row = {"message": "the cards were not read"}


def answer_to(call_id: str, registered: Answer) -> Answer | None:
    """Return one result of a looped task. If the task died as a whole, that is each call's result."""
    results = [each for each in registered.get("results", ()) if "_gpu_call" in each]
    if not results and (registered.get("failed") or registered.get("unreachable")):
        return registered
    return next((each for each in results if each["_gpu_call"]["id"] == call_id and not each.get("skipped")), None)


def with_answer(call: Call, answer: Answer | None, earlier: Mapping[str, Row]) -> Call:
    if answer is None:
        return call
    rows = {
        key: followed_by(earlier[key], row) if key in earlier else _whole(call, key, row)
        for key, row in rows_in(call, answer).items()
    }
    return replace(call, rows=rows, answered=True)


def with_reset_from_inside(call: Call, answers: Mapping[str, Answer | None], *, counting: bool) -> Call:
    """Only here does a container take several module runs: the API is asked before, and restarts it between two."""
    call = with_answer(call, answers["lookup"], {})
    for key, row in call.rows.items():
        if Handover.of(row).looked_up:
            call = replace(call, names={key: row["name"]}, identity=row["identity"], rows={}, answered=False)
    call = with_answer(call, answers["release"], {})
    if answers["restart"] is None:
        return call if counting or call.on_host or answers["release"] is None else _without_restart(call)
    call = with_answer(call, answers["restart"], call.rows)
    for key, row in call.rows.items():
        if row["plan"] and Handover.of(row).awaits_verification:
            planned: Row = {"refused": False, "reason": Reason.DIRTY.value, "message": "; ".join(row["plan"])}
            call.rows[key] = with_advice({**row, **planned}, "")
    return with_answer(call, answers["recheck"], call.rows)


def _whole(call: Call, key: str, row: Row) -> Row:
    """The purge and the history say nothing of the cards."""
    if "ready" in row:
        return row
    whole: Row = {**call.blank_row(key), **row}
    return whole if row["refused"] else {**whole, **_UNREAD}


def rows_in(call: Call, answer: Answer) -> dict[str, Row]:
    """Return a module's answer as rows by vmid, also when it never got as far as any container."""
    if "containers" in answer:
        return {str(row["vmid"] or LOCAL): row for row in map(call.adopt, answer["containers"])}
    lost = answer.get("lost") or (answer.get("unreachable") and answer.get("msg"))
    said = " ".join(str(answer.get(key, "")) for key in ("msg", "module_stderr")).strip()[:1000]
    if lost:
        refusal = Refusal(Reason.CANNOT_VERIFY, f"{call.host} is unreachable: {lost}", f"ssh {call.host} true")
    elif "reason" in answer:
        advice = Handover(**answer.get("_handover", {})).advice
        refusal = Refusal(Reason(answer["reason"]), answer.get("message") or said, advice)
    else:
        refusal = Refusal(Reason.CANNOT_VERIFY, f"the task failed: {said}", ["run again with ", VERBOSITY])
    died = not lost and "reason" not in answer
    return {word: {**call.blank_row(word, refusal), "unreachable": bool(lost), "died": died} for word in call.vmids}


def _without_restart(call: Call) -> Call:
    """Say what would allow the restart, where one is due."""
    settings, (key,) = call.settings, call.vmids
    row = call.rows[key]
    if row["reason"] != Reason.RESTART_NEEDED.value and (settings["restart"] != "always" or row["refused"]):
        return call
    needed = {} if settings["remote_restart"] else {"gpu_reset_remote_restart": "true"}
    if settings["restart"] == "never":
        needed["gpu_reset_restart"] = "if_needed"
    advice: list[Part] = ["run again with ", extra_vars(**needed)] if needed else ["run again"]
    if not call.has_credentials:
        by_hand = f"restart the container, in Proxmox or with `pct reboot {key}` on its node"
        advice = [f"{by_hand}; or give an API token and ", *advice]
    message = row["message"] or "restart is set to always"
    verdict: Row = {"ready": False, "refused": True, "reason": Reason.RESTART_NEEDED.value, "message": message}
    return replace(call, rows={key: with_advice({**row, **verdict}, advice)})


def answer_for(call: Call, key: str, rows: Mapping[str, Row]) -> Row:
    """Return the row that an order for this container has brought back, or else a failure."""
    return rows.get(key) or call.unreached_row(key, "its task did not run")
