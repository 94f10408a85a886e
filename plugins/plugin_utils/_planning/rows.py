# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's row in the report."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._model.advice import Advice, parts_of
from ...module_utils._model.errors import Reason, Refusal
from ...module_utils._model.row_types import GpuRow, Row, TimelineRow
from ...module_utils._model.seam import Handover
from ...module_utils._outcome import shown
from ...module_utils._outcome.outcome import Address, Outcome
from ...module_utils._outcome.rows import UNREAD


def title(row: Row) -> str:
    """Return the name under which a container is shown, such as `pve1/200 trainer`."""
    if row.get("backend") == "host":
        return str(row["host"])
    if row["vmid"] is None:
        return f"{row['host']}/{row['name'] or 'all'}"
    return f"{row['host']}/{row['vmid']} {row['name']}".rstrip()


def place_of(row: Row) -> str:
    """Return NODE/VMID, or the host's name for a machine that is served over its own ssh."""
    return row["host"] if row.get("backend") == "host" else f"{row['node']}/{row['vmid']}"


def blank(node: str, vmid: int | None, refusal: Refusal | None) -> Row:
    """Return the row of a container about which no module has said anything."""
    outcome = Outcome(Address(node, vmid))
    outcome.finish(refusal or Refusal(Reason.CANNOT_VERIFY, "the cards were not read"))
    return {**shown.with_handover(shown.with_cards(outcome), outcome), "refused": refusal is not None}


def with_advice(row: Row, advice: Advice) -> Row:
    """Return the row with this advice in place of its own."""
    return {**row, "_handover": vars(replace(Handover.of(row), advice=parts_of(advice)))}


def followed_by(earlier: Row, later: Row) -> Row:
    """Return the later row, with what an earlier module did: in another role, or before a restart through the API.

    The verdict is that of the later row. A purge or a history that succeeds has none, and leaves the earlier verdict.
    """
    story = joint_story(earlier, later)
    if "ready" not in later and not later["refused"]:
        return {**later, **earlier, **story, "caches": later.get("caches", []), "verdict_is_earlier": True}
    row = earlier.copy()
    row.pop("cuda_visible_devices", None)
    row.pop("claim", None)
    row = with_advice({**row, "ready": False, **later, **story}, Handover.of(later).advice)
    row["unreachable"] = later.get("unreachable", False)
    row["verdict_is_earlier"] = False
    if earlier["action"] != "none" and row["action"] != "restarted":
        row["action"] = earlier["action"]
    if earlier["changed"]:  # a container that we have touched never counts as skipped
        row["skippable"] = row["skipped"] = False
    if earlier["gpus"]:
        row = {**row, **as_first_seen(earlier), "gpus": _cards(earlier, later)}
    return {**row, "plan": [*earlier["plan"], *later.get("plan", ())]}


def as_first_seen(row: Row) -> Row:
    """Return the keys that describe what was on the cards before anything was done."""
    return {
        "holders": row["holders"],
        "monitors": row["monitors"],
        "jobs": row["jobs"],
        "ends": row["ends"],
        "stops": row["stops"],
    }


def joint_story(earlier: Row, later: Row) -> Row:
    """Return the keys that add up over two modules, such as the warnings and the timeline."""
    # Each module is timed on its own machine's clock, so the timelines are laid end to end.
    steps: list[TimelineRow] = [
        {**step, "at": round(step["at"] + earlier["seconds"], 3)} for step in later.get("timeline", ())
    ]
    return {
        "changed": earlier["changed"] or later["changed"],
        "warnings": list(dict.fromkeys([*earlier["warnings"], *later["warnings"]])),
        "timeline": [*earlier["timeline"], *steps],
        "seconds": round(earlier["seconds"] + later["seconds"], 2),
        "_handover": {key: value or later["_handover"][key] for key, value in earlier["_handover"].items()},
    }


def _cards(earlier: Row, later: Row) -> list[GpuRow]:
    """Return each card of the earlier row, with its first reading from that row and its last from the later row."""
    if "launch" in later:  # after a launch, the cards stay as they were verified
        return list(earlier["gpus"])
    now = {gpu["uuid"]: gpu for gpu in later.get("gpus", ())}
    return [
        {**now[gpu["uuid"]], "used_mib_before": gpu["used_mib_before"], "state_before": gpu["state_before"]}
        if gpu["uuid"] in now
        else {**gpu, **UNREAD}
        for gpu in earlier["gpus"]
    ]
