# SPDX-License-Identifier: GPL-3.0-or-later
"""Turning what a task has registered into rows. A task that was skipped, died or never ran leaves no ready row."""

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
    """Return the result of one call of a looped task. If the task died as a whole, return the task's own result."""
    results = [result for result in registered.get("results", ()) if "_gpu_call" in result]
    if not results and (registered.get("failed") or registered.get("unreachable")):
        return registered
    return next(
        (result for result in results if result["_gpu_call"]["id"] == call_id and not result.get("skipped")), None
    )


def with_answer(call: Call, answer: Answer | None, earlier: Mapping[str, Row]) -> Call:
    """Return the call with the answer's rows, each joined to the `earlier` row of its container if there is one."""
    if answer is None:
        return call
    rows = {
        key: followed_by(earlier[key], row) if key in earlier else _completed(call, key, row)
        for key, row in rows_in(call, answer).items()
    }
    return replace(call, rows=rows, answered=True)


def with_reset_from_inside(call: Call, answers: Mapping[str, Answer | None], *, counting: bool) -> Call:
    """Return the call with the rows of a reset from inside its container. `answers` are keyed by task.

    Only such a reset takes several modules: the API looks the container up, gpu_release clears the cards, the API
    restarts the container if that is needed, and gpu_release checks the cards again.
    """
    call = with_answer(call, answers["lookup"], {})
    for key, row in call.rows.items():
        if Handover.of(row).looked_up:
            call = replace(call, names={key: row["name"]}, identity=row["identity"], rows={}, answered=False)
    call = with_answer(call, answers["release"], {})
    if answers["restart"] is None:
        could_need_a_restart = not counting and not call.on_host and answers["release"] is not None
        return _without_restart(call) if could_need_a_restart else call
    call = with_answer(call, answers["restart"], call.rows)
    for key, row in call.rows.items():
        if row["plan"] and Handover.of(row).awaits_verification:
            planned: Row = {"refused": False, "reason": Reason.DIRTY.value, "message": "; ".join(row["plan"])}
            call.rows[key] = with_advice({**row, **planned}, "")
    return with_answer(call, answers["recheck"], call.rows)


def _completed(call: Call, key: str, row: Row) -> Row:
    """Return the row with blanks for the keys that it lacks. The purge and the history say nothing of the cards."""
    if "ready" in row:
        return row
    completed: Row = {**call.blank_row(key), **row}
    return completed if row["refused"] else {**completed, **_UNREAD}


def rows_in(call: Call, answer: Answer) -> dict[str, Row]:
    """Return a module's answer as rows by vmid, also when it never got as far as any container."""
    if "containers" in answer:
        return {str(row["vmid"] or LOCAL): row for row in map(call.adopt, answer["containers"])}
    connection_error = answer.get("lost") or (answer.get("unreachable") and answer.get("msg"))
    output = " ".join(str(answer.get(key, "")) for key in ("msg", "module_stderr")).strip()[:1000]
    if connection_error:
        refusal = Refusal(
            Reason.CANNOT_VERIFY, f"{call.host} is unreachable: {connection_error}", f"ssh {call.host} true"
        )
    elif "reason" in answer:
        advice = Handover(**answer.get("_handover", {})).advice
        refusal = Refusal(Reason(answer["reason"]), answer.get("message") or output, advice)
    else:
        refusal = Refusal(Reason.CANNOT_VERIFY, f"the task failed: {output}", ["run again with ", VERBOSITY])
    died = not connection_error and "reason" not in answer
    return {
        word: {**call.blank_row(word, refusal), "unreachable": bool(connection_error), "died": died}
        for word in call.vmids
    }


def _without_restart(call: Call) -> Call:
    """Return the call as it stands after no restart was tried. If one is due, refuse and say what would allow it."""
    settings = call.settings
    (key,) = call.vmids
    row = call.rows[key]
    is_needed = row["reason"] == Reason.RESTART_NEEDED.value
    is_asked_for = settings["restart"] == "always" and not row["refused"]
    if not (is_needed or is_asked_for):
        return call
    variables = {} if settings["remote_restart"] else {"gpu_reset_remote_restart": "true"}
    if settings["restart"] == "never":
        variables["gpu_reset_restart"] = "if_needed"
    advice: list[Part] = ["run again with ", extra_vars(**variables)] if variables else ["run again"]
    if not call.has_credentials:
        by_hand = f"restart the container, in Proxmox or with `pct reboot {key}` on its node"
        advice = [f"{by_hand}; or give an API token and ", *advice]
    message = row["message"] or "restart is set to always"
    refused: Row = {"ready": False, "refused": True, "reason": Reason.RESTART_NEEDED.value, "message": message}
    return replace(call, rows={key: with_advice({**row, **refused}, advice)})


def answer_for(call: Call, key: str, rows: Mapping[str, Row]) -> Row:
    """Return the row that an order for this container has brought back, or else a failure."""
    return rows.get(key) or call.unreached_row(key, "its task did not run")
