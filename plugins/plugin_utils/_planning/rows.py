# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's row in the report, and how each step's result changes it."""

from __future__ import annotations

from typing import Any

from ...module_utils._core.errors import Reason, Refusal
from ...module_utils._core.outcome import Outcome

Row = dict[str, Any]
Problem = dict[str, str]  # a refusal as plain values: reason, message, advice

_VERDICT = ("ready", "reason", "message", "details", "advice", "refused", "skippable")
_GATE = ("cuda_visible_devices", "claim")


def problem_of(refusal: Refusal) -> Problem:
    return {"reason": refusal.reason.value, "message": refusal.message, "advice": refusal.advice}


def title(row: Row) -> str:
    if row["vmid"] is None:
        return f"{row['host']}/{row['name'] or 'all'}"
    return f"{row['host']}/{row['vmid']} {row['name']}".rstrip()


def blank(node: str, vmid: int | None, refusal: Refusal | None) -> Row:
    outcome = Outcome(node, vmid)
    outcome.finish(refusal or Refusal(Reason.CANNOT_VERIFY, "the cards were not read"))
    return {**outcome.as_dict(with_handover=True), "refused": refusal is not None}


def goes_on(row: Row) -> bool:
    """Whether the later steps of the same role or playbook should still work on this container."""
    return not row["refused"]


def with_verdict(row: Row, later: Row) -> Row:
    merged = _with_notes(row, later)
    merged.update({key: later[key] for key in (*_VERDICT, "shm_parked_at", "moved_to", "left_down") if key in later})
    merged.update({key: later.get(key, False) for key in ("unreachable", "skipped", "carried")})
    if row["changed"]:  # one that we touched is never just skipped
        merged.update(skippable=False, skipped=False)
    now = {gpu["uuid"]: gpu for gpu in later.get("gpus", ())}
    fresh = ("used_mib", "used_bytes", "kept_mib", "state", "problem", "claim")
    merged["gpus"] = [{**gpu, **{key: now.get(gpu["uuid"], {}).get(key) for key in fresh}} for gpu in row["gpus"]]
    return merged


def after_purge(row: Row, purge: Row) -> Row:
    merged = with_verdict(row, {"ready": False, **purge}) if purge["refused"] else _with_notes(row, purge)
    return {**merged, "caches": purge.get("caches", [])}


def after_verify(row: Row, verify: Row) -> Row:
    merged = {key: value for key, value in with_verdict(row, verify).items() if key not in _GATE}
    merged.update({key: verify[key] for key in ("checks", "lost_gpus", *_GATE) if key in verify})
    if not row["gpus"]:  # nothing has read the cards before
        return {**merged, **{key: verify[key] for key in ("gpus", "holders", "monitors", "jobs")}}
    returned = any(holder["live"] and not holder["foreign"] and not holder["kept"] for holder in verify["holders"])
    if verify["reason"] == Reason.DIRTY.value and returned and row["action"] != "none" and goes_on(row):
        merged.update(
            reason=Reason.RESPAWNING.value,
            message=f"the card was clean, and was taken again: {verify['message']}",
            advice="find what starts it (gpu_status.yml shows the command), stop that, then run again",
        )
    return merged


def after_launch(row: Row, launch: Row) -> Row:
    """The cards stay as the verification read them."""
    merged = {**with_verdict(row, launch), "gpus": row["gpus"] or launch["gpus"], "plan": row["plan"] + launch["plan"]}
    merged.update({key: launch[key] for key in ("launch", "cuda_visible_devices") if key in launch})
    if "launch" in launch and launch["launch"]["state"] != "starting":
        merged["gpus"] = [{**gpu, "claim": None} for gpu in merged["gpus"]]
    if merged["plan"] and not merged["refused"]:
        merged["message"] = "; ".join(merged["plan"])
    return {**merged, "action": launch["action"] if row["action"] == "none" else row["action"]}


def after_history(row: Row, history: Row) -> Row:
    merged = with_verdict(row, {"ready": False, **history}) if history["refused"] else _with_notes(row, history)
    return {**merged, "history": history["history"]} if "history" in history else merged


def after_remote_restart(row: Row, restart: Row) -> Row:
    merged = {**with_verdict(row, restart), "plan": row["plan"] + restart["plan"]}
    if restart["_handover"]["awaits_verification"]:
        merged.update(refused=False, advice="")
    if restart["action"] != "none":
        merged["action"] = restart["action"]
    if merged["plan"] and not merged["refused"]:
        merged.update(reason=Reason.DIRTY.value, message="; ".join(merged["plan"]))
    return merged


def _with_notes(row: Row, later: Row) -> Row:
    # Each step is timed on its own machine's clock, so they are laid end to end.
    events = [{**event, "at": round(event["at"] + row["seconds"], 3)} for event in later.get("timeline", ())]
    return {
        **row,
        **{key: row.get(key) or later[key] for key in ("backend", "identity", "cluster", "name") if key in later},
        "_handover": {key: value or later["_handover"][key] for key, value in row["_handover"].items()},
        "changed": row["changed"] or later["changed"],
        "warnings": list(dict.fromkeys([*row["warnings"], *later["warnings"]])),
        "timeline": [*row["timeline"], *events],
        "seconds": round(row["seconds"] + later["seconds"], 2),
    }
