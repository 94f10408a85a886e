# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's row in the report, and how each step's result changes it."""

from __future__ import annotations

from typing import Any

from ..module_utils._core.errors import Reason, Refusal
from ..module_utils._core.outcome import Outcome

Row = dict[str, Any]

_VERDICT = ("ready", "reason", "message", "details", "advice", "refused", "skippable")


def blank(node: str, vmid: int | None, refusal: Refusal | None) -> Row:
    outcome = Outcome(node, vmid)
    outcome.finish(refusal or Refusal(Reason.CANNOT_VERIFY, "the cards were not read"))
    return {**outcome.as_dict(), "refused": refusal is not None}


def goes_on(row: Row) -> bool:
    """Whether later steps should still visit this container."""
    return not row["refused"]


def with_verdict(row: Row, later: Row) -> Row:
    merged = _with_notes(row, later)
    merged.update({key: later[key] for key in (*_VERDICT, "unreachable", "shm_parked_at") if key in later})
    merged["skippable"] = merged["skippable"] and not row["changed"]  # one that we touched is never just skipped
    now = {gpu["uuid"]: gpu for gpu in later.get("gpus", ())}
    fresh = ("used_mib", "used_bytes")
    merged["gpus"] = [{**gpu, **{key: now.get(gpu["uuid"], {}).get(key) for key in fresh}} for gpu in row["gpus"]]
    return merged


def after_purge(row: Row, purge: Row) -> Row:
    merged = with_verdict(row, {"ready": False, **purge}) if purge["refused"] else _with_notes(row, purge)
    return {**merged, "caches": purge.get("caches", [])}


def after_verify(row: Row, verify: Row) -> Row:
    if not row["gpus"]:  # nothing has read the cards before
        return {
            **_with_notes(row, verify),
            **{key: verify[key] for key in verify if key not in ("changed", "warnings")},
        }
    merged = {**with_verdict(row, verify), "checks": verify["checks"]}
    returned = any(holder["live"] and not holder["foreign"] for holder in verify["holders"])
    if verify["reason"] == Reason.DIRTY.value and returned and row["action"] != "none":
        merged.update(
            reason=Reason.RESPAWNING.value,
            message=f"the card was clean, and was taken again: {verify['message']}",
            advice="find what starts it (gpu_status.yml shows the command), stop that, then run again",
        )
    return merged


def after_remote_restart(row: Row, restart: Row) -> Row:
    merged = {**with_verdict(row, restart), "plan": row["plan"] + restart["plan"]}
    if restart.get("unverified"):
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
        **{key: later[key] for key in ("backend", "identity", "cluster", "name") if key in later},
        **row,
        "changed": row["changed"] or later["changed"],
        "warnings": list(dict.fromkeys(row["warnings"] + later["warnings"])),
        "timeline": row["timeline"] + events,
        "seconds": round(row["seconds"] + later["seconds"], 2),
    }
