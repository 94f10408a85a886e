# SPDX-License-Identifier: GPL-3.0-or-later
"""The steps that roles take on a visit: which are due, with which options, and what each result means."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..module_utils._core.errors import Reason, Refusal
from . import _rows as rows
from ._plan import ALL, Visit
from ._rows import Row
from ._settings import Settings, options_for

ON_CONTROLLER = ("lookup", "restart")
_INSIDE_ONLY = ("survey_inside", "lookup", "release", "restart", "reconnect", "recheck")
_NODE_ONLY = ("survey", "reset")
_MERGES = {
    "purge": rows.after_purge,
    "verify": rows.after_verify,
    "recheck": rows.after_verify,
    "restart": rows.after_remote_restart,
}
SURVEYS = ("survey", "survey_inside")


def due(visit: Visit, step: str) -> list[str]:
    """The vmids on which `step` is still to be taken."""
    if step in visit.done or step in (_NODE_ONLY if visit.inside else _INSIDE_ONLY):
        return []
    settings = visit.settings
    if step == "restart":
        return [vmid for vmid, row in visit.rows.items() if _wants_remote_restart(visit, row)]
    if step in ("reconnect", "recheck"):
        return [vmid for vmid, row in visit.rows.items() if row["action"] == "restarted"]
    unwanted = {
        "lookup": not visit.has_credentials,
        "purge": settings["purge"] == "never",
        **dict.fromkeys(SURVEYS, settings["live_jobs"] != "end"),
    }
    if unwanted.get(step):
        return []
    if not visit.rows and not {"reset", "release", "purge", "verify"} & set(visit.done):
        return visit.vmids
    # In check mode, cards that a reset would have cleared are still dirty.
    return [vmid for vmid, row in visit.rows.items() if rows.goes_on(row) and not (step == "verify" and row["plan"])]


def arguments(module: str, step: str, visit: Visit, credentials: Settings) -> dict[str, Any]:
    vmids = due(visit, step)
    here = visit.inside and step not in ON_CONTROLLER
    known = {"local" if here else vmid: _known_of(visit, vmid) for vmid in {*vmids, *visit.names, *visit.survey}}
    controller = {
        "in_role": True,
        "containers": known,
        "exclude": visit.exclude,
        "cluster": visit.cluster,
        "remote": step in ON_CONTROLLER,
        "only_confirmed": visit.confirmed is not None,
    }
    # No secret goes into a container.
    options = options_for(module, visit.settings if here else {**visit.settings, **credentials, "vmid": vmids})
    if step == "lookup":
        options["restart"] = "never"
    if step == "restart" and not visit.rows[vmids[0]].get("shm_data"):
        options["shm"] = "discard"
    return {**options, "_controller": controller}


def results(visit: Visit, step: str, answer: Mapping[str, Any]) -> dict[str, Row]:
    """A module's answer as rows by vmid, also when it never got as far as any container."""
    if "containers" in answer:
        found = [visit.adopt(row) for row in answer["containers"]]
        return {str(row["vmid"]): row for row in found}
    if answer.get("unreachable"):
        refusal = Refusal(
            Reason.CANNOT_VERIFY, f"{visit.host} is unreachable: {answer['msg']}", f"ssh {visit.host} true"
        )
    else:
        message = answer.get("message") or " ".join(str(answer.get(key, "")) for key in ("msg", "module_stderr"))
        reason = Reason(answer.get("reason", Reason.CANNOT_VERIFY.value))
        refusal = Refusal(reason, message.strip()[:1000], answer.get("advice", "run again with -vvv"))
    unreachable = bool(answer.get("unreachable"))
    return {vmid: {**visit.blank_row(vmid, refusal), "unreachable": unreachable} for vmid in due(visit, step)}


def record(visit: Visit, step: str, found: Mapping[str, Row]) -> None:
    visit.done.append(step)
    if step in SURVEYS:
        visit.survey = dict(found)
        return
    merge = _MERGES.get(step)
    for vmid, row in found.items():
        if step == "lookup" and row.get("looked_up"):
            visit.names[vmid], visit.identity = row["name"], row["identity"]
        elif merge:
            visit.rows[vmid] = merge(visit.rows.get(vmid) or visit.blank_row(vmid), row)
        else:
            visit.rows[vmid] = row
    if step == "lookup" and not found:  # the API shows that it is not selected
        visit.done += ["release", "purge", "verify"]
    if step == "release":
        _explain_missing_restart(visit)


def follow(
    visit: Visit, step: str, destination: Callable[[str], str], covered: Callable[[str, str], bool], *, goes: bool
) -> list[Visit]:
    """Drop containers that live on another node which this run visits anyway; if `goes`, go after the others."""
    table = visit.survey if step in SURVEYS else visit.rows
    journeys: dict[str, Visit] = {}
    for vmid, row in list(table.items()):
        host = destination(row["moved_to"]) if row.get("moved_to") and not visit.followed else None
        if host and (covered(host, vmid) or goes):
            del table[vmid]
            owners = visit.owners.pop(vmid, [])
            if not covered(host, vmid):
                blank = replace(visit, owners={}, rows={}, survey={}, done=[], exclude=[], followed=True)
                journey = replace(blank, host=host, node=row["moved_to"], cluster=row["cluster"])
                journeys.setdefault(host, journey).owners[vmid] = owners
    return list(journeys.values())


def is_midway(visit: Visit, step: str) -> bool:
    """Whether the same role has a further step for this visit, so that it is too early for a verdict."""
    return bool(due(visit, "restart") or due(visit, "recheck") or (step == "lookup" and due(visit, "release")))


def _known_of(visit: Visit, vmid: str) -> dict[str, Any]:
    row = visit.rows.get(vmid, {})
    known: Row = {key: row[key] for key in ("job_caches", "would_end") if key in row}
    return {**known, "name": visit.names.get(vmid), "confirmed": vmid != ALL and vmid in (visit.confirmed or ())}


def _needs_restart(visit: Visit, row: Row) -> bool:
    always = visit.settings["restart"] == "always" and rows.goes_on(row)
    return always or row["reason"] == Reason.RESTART_NEEDED.value


def _wants_remote_restart(visit: Visit, row: Row) -> bool:
    allowed = visit.has_credentials and visit.settings["remote_restart"] and visit.settings["restart"] != "never"
    return bool(allowed) and "release" in visit.done and _needs_restart(visit, row)


def _explain_missing_restart(visit: Visit) -> None:
    for row in visit.rows.values():
        if _needs_restart(visit, row) and not _wants_remote_restart(visit, row):
            row.update(
                ready=False,
                refused=True,
                reason=Reason.RESTART_NEEDED.value,
                message=row["message"] or "restart is set to always",
                advice="with an API token and gpu_reset_restart=if_needed, -e gpu_reset_remote_restart=true allows one",
            )
