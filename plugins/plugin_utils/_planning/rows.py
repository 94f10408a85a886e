# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's row in the report."""

from __future__ import annotations

from typing import Any

from ...module_utils._model.errors import Reason, Refusal
from ...module_utils._outcome import shown
from ...module_utils._outcome.outcome import Address, Outcome
from .run import Problem

Row = dict[str, Any]

_AS_FIRST_SEEN = ("holders", "monitors", "jobs", "ends", "stops")
_OF_THE_GATE = ("cuda_visible_devices", "claim")


def problem_of(refusal: Refusal) -> Problem:
    return {"reason": refusal.reason.value, "message": refusal.message, "advice": refusal.advice}


def title(row: Row) -> str:
    if row.get("backend") == "host":
        return str(row["host"])
    if row["vmid"] is None:
        return f"{row['host']}/{row['name'] or 'all'}"
    return f"{row['host']}/{row['vmid']} {row['name']}".rstrip()


def blank(node: str, vmid: int | None, refusal: Refusal | None) -> Row:
    outcome = Outcome(Address(node, vmid))
    outcome.finish(refusal or Refusal(Reason.CANNOT_VERIFY, "the cards were not read"))
    return {**shown.with_cards(outcome), "_handover": vars(outcome.handover), "refused": refusal is not None}


def followed_by(earlier: Row, later: Row) -> Row:
    """Return the later row, with what an earlier module run did: another role, or one before a restart from afar.

    The verdict is the later run's. A purge or a history that succeeds has none, and leaves the earlier one.
    """
    # Each run is timed on its own machine's clock, so they are laid end to end.
    events = [{**event, "at": round(event["at"] + earlier["seconds"], 3)} for event in later.get("timeline", ())]
    story = {
        "changed": earlier["changed"] or later["changed"],
        "warnings": list(dict.fromkeys([*earlier["warnings"], *later["warnings"]])),
        "timeline": [*earlier["timeline"], *events],
        "seconds": round(earlier["seconds"] + later["seconds"], 2),
        "_handover": {key: value or later["_handover"][key] for key, value in earlier["_handover"].items()},
    }
    if "ready" not in later and not later["refused"]:
        return {**later, **earlier, **story, "caches": later.get("caches", []), "verdict_is_earlier": True}

    row = {
        **{key: value for key, value in earlier.items() if key not in _OF_THE_GATE},
        "ready": False,
        **later,
        **story,
    }
    row.update(unreachable=later.get("unreachable", False), verdict_is_earlier=False)
    if earlier["action"] != "none" and row["action"] != "restarted":
        row["action"] = earlier["action"]
    if earlier["changed"]:  # one that we touched is never just skipped
        row.update(skippable=False, skipped=False)
    if earlier["gpus"]:
        row.update({key: earlier[key] for key in _AS_FIRST_SEEN}, gpus=_cards(earlier, later))
    return {**row, "plan": [*earlier["plan"], *later.get("plan", ())]}


def _cards(earlier: Row, later: Row) -> list[dict[str, Any]]:
    if "launch" in later:  # they stay as they were verified
        return list(earlier["gpus"])
    now = {gpu["uuid"]: gpu for gpu in later.get("gpus", ())}
    fresh = ("used_mib", "used_bytes", "kept_mib", "state", "problem", "claim")
    return [{**gpu, **{key: now.get(gpu["uuid"], {}).get(key) for key in fresh}} for gpu in earlier["gpus"]]
