# SPDX-License-Identifier: GPL-3.0-or-later
"""The steps of a run: which calls each is due for, with which options, and what its registered result means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...module_utils._core.errors import Reason, Refusal
from .._input.request import ALL
from .._input.settings import options_for
from . import rows
from .calls import Call
from .rows import Row
from .run import Part, Run

Results = Mapping[str, Mapping[str, Any]]  # what each step's task registered

ENDING = ("end", "end_hung")  # the values of live_jobs that are counted
SURVEYS = ("survey", "survey_inside")
_ON_CONTROLLER = ("lookup", "restart")
_INSIDE_ONLY = ("survey_inside", "lookup", "release", "restart", "reconnect", "recheck")
_NODE_ONLY = ("survey", "reset", "launch")
_MODULES = {
    **dict.fromkeys(("survey_inside", "release"), "gpu_release"),
    **dict.fromkeys(("verify", "recheck"), "gpu_memory_assert"),
    "purge": "torchinductor_cache_purge",
    "status": "gpu_holder_info",
    "history": "gpu_history_info",
    "launch": "pct_gpu_launch",
}
_MERGES = {
    "purge": rows.after_purge,
    "verify": rows.after_verify,
    "recheck": rows.after_verify,
    "launch": rows.after_launch,
    "history": rows.after_history,
    "restart": rows.after_remote_restart,
}


def items(part: Part, step: str, results: Results) -> list[dict[str, Any]]:
    """What the task of `step` loops over."""
    part = advanced(part, results, until=step) if step not in SURVEYS else part
    calls = [] if part.run.error else enumerate(part.calls)
    return [item(part.run, position, call, step) for position, call in calls if due(call, step)]


def item(run: Run, position: int, call: Call, step: str) -> dict[str, Any]:
    vmids = due(call, step)
    here = call.inside and step not in _ON_CONTROLLER
    handed = {"local" if here else key: row["_handover"] for key, row in call.rows.items() if step == "purge"}
    confirmed = ["local"] if here and call.confirmed else call.confirmed
    if confirmed is None and run.needs_count and step not in SURVEYS:  # the count has failed
        confirmed = []
    role = {
        "names": call.names,
        "exclude": call.exclude + [key for key, row in call.rows.items() if _only_planned(row, step)],
        "cluster": call.cluster,
        "confirmed": confirmed,
        "job_caches": {key: handover["job_caches"] for key, handover in handed.items()},
        "would_end": {key: handover["would_end"] for key, handover in handed.items()},
        "remote": step in _ON_CONTROLLER,
        "verified_later": bool(run.kind.playbook),
        "playbook": run.name if run.kind.playbook else "",
        **(_for_launch(run, call, step) if run.kind.launches else {}),
    }
    options = options_for(_MODULES.get(step, "pct_gpu_reset"), call.settings)
    if step == "verify" and call.settings["live_jobs"] == "wait" and (options.get("claim") or options.get("need_gpus")):
        options["wait"] = max(options["wait"], call.settings["timeout"])  # another gate may have been faster
    if step in SURVEYS:
        options["stacks"] &= options["live_jobs"] == "end_hung"  # they help to tell a job's state
    if step == "restart" and not call.rows[vmids[0]]["_handover"]["shm_has_data"]:
        options["shm"] = "discard"
    return {
        "id": f"{run.id}/{position}",
        "label": ",".join(vmids),
        "host": call.host,
        "logs_in": not here,  # no secret goes into a container
        **({} if here else {"vmid": vmids}),
        **options,
        "role": role,
    }


def _for_launch(run: Run, call: Call, step: str) -> dict[str, Any]:
    if step == "reset":
        return {"launch": {name: call.settings[f"launch_{name}"] for name in ("command", "user", "chdir", "log")}}
    baseline = call.settings["launch_baseline"]
    named = {key.partition("/")[2]: row for key, row in (baseline or {}).items() if key.partition("/")[0] == call.host}
    gates = {
        key: {"cards": row["cuda_visible_devices"], "claim": row.get("claim", "")}
        for key, row in {**named, **call.rows}.items()
        if isinstance(row, Mapping) and row.get("ready") and row.get("cuda_visible_devices")
    }
    return {"gates": gates, "gated": baseline is not None, "replaces": bool(run.kind.playbook)}


def due(call: Call, step: str) -> list[str]:
    """The ids, names or ALL on which `step` is still to be taken."""
    if call.ruled_out or step in call.done or step in (_NODE_ONLY if call.inside else _INSIDE_ONLY):
        return []
    if step in SURVEYS:
        has_names = any(not word.isdigit() and word != ALL for word in call.vmids)
        return call.vmids if call.survey is None and (call.settings["live_jobs"] in ENDING or has_names) else []
    if step == "restart":
        return [key for key, row in call.rows.items() if _wants_remote_restart(call, row)]
    if step in ("reconnect", "recheck"):
        return [key for key, row in call.rows.items() if row["action"] == "restarted"]
    if (step == "lookup" and not call.has_credentials) or (step == "purge" and call.settings["purge"] == "never"):
        return []
    # A role's first step is for all its containers, whatever an earlier role made of them.
    first = not call.done or (call.done == ["lookup"] and not call.rows)
    words = call.vmids if first else [key for key, row in call.rows.items() if rows.goes_on(row)]
    return [word for word in words if word not in call.rows or not _only_planned(call.rows[word], step)]


def advanced(part: Part, results: Results, until: str = "") -> Part:
    """The part with the results of its steps. A step that was due and left no result leaves its rows not ready."""
    steps = () if part.run.error else part.run.kind.steps
    calls = [replace(call, rows=dict(call.rows), done=list(call.done), names=dict(call.names)) for call in part.calls]
    for step in steps[: steps.index(until)] if until in steps else steps:
        waiting = [(position, call) for position, call in enumerate(calls) if step != "reconnect" and due(call, step)]
        answer_to = answers(results.get(step, {}) if waiting else {})
        for position, call in waiting:
            answer = answer_to(f"{part.run.id}/{position}")
            _record(call, step, rows_in(call, step, answer), started=answer is not None)
    return Part(part.run, calls)


def surveyed(part: Part, results: Results) -> Part:
    calls = list(part.calls)
    for step in SURVEYS:
        answer_to = answers(results.get(step, {}))
        for position, call in enumerate(calls):
            if due(call, step) and (answer := answer_to(f"{part.run.id}/{position}")) is not None:
                calls[position] = replace(call, survey=rows_in(call, step, answer))
    return Part(part.run, calls)


def answers(registered: Mapping[str, Any]) -> Callable[[str], Mapping[str, Any] | None]:
    """A looped task's results by the id of their call. If the task died as a whole, that is each call's result."""
    by_id = {each["_gpu_call"]["id"]: each for each in registered.get("results", ()) if "_gpu_call" in each}
    died = not by_id and (registered.get("failed") or registered.get("unreachable"))
    return lambda id_: registered if died else by_id.get(id_)


def of_run(run: Run, registered: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A looped task's results, unless they are left over from another run."""
    results = registered.get("results", ())
    return [each for each in results if each.get("_gpu_call", {}).get("id", "").startswith(f"{run.id}/")]


def ended_live_jobs(run: Run, registered: Mapping[str, Any]) -> list[str]:
    return [
        f"{answer['_gpu_call']['host']}/{row['vmid'] or answer['_gpu_call']['label']}"
        for answer in of_run(run, registered)
        for row in answer.get("containers", ())
        if row["_handover"]["ends_live_job"]
    ]


def rows_in(call: Call, step: str, answer: Mapping[str, Any] | None) -> dict[str, Row]:
    """A module's answer as rows by vmid, also when it never got as far as any container."""
    answer = answer or {}
    if "containers" in answer:
        found = [call.adopt(row) for row in answer["containers"]]
        return {str(row["vmid"]): row for row in found}
    lost = answer.get("lost") or (answer.get("unreachable") and answer.get("msg"))
    said = " ".join(str(answer.get(key, "")) for key in ("msg", "module_stderr")).strip()[:1000]
    if lost:
        refusal = Refusal(Reason.CANNOT_VERIFY, f"{call.host} is unreachable: {lost}", f"ssh {call.host} true")
    elif "reason" in answer:
        refusal = Refusal(Reason(answer["reason"]), answer.get("message") or said, answer.get("advice", ""))
    else:
        message = f"the {step} task failed: {said}" if said else f"the {step} task did not run"
        refusal = Refusal(Reason.CANNOT_VERIFY, message, "run again with -vvv")
    return {word: {**call.blank_row(word, refusal), "unreachable": bool(lost)} for word in due(call, step)}


def continued(calls: Sequence[Call], earlier: Sequence[Call]) -> list[Call]:
    """Roles that follow one another in somebody's play build on what the earlier ones found."""

    def scope(call: Call) -> str:
        return repr(
            [
                call.host,
                call.vmids,
                *(call.settings[name] for name in ("match_tags", "match_names", "gpus", "keep", "only")),
            ]
        )

    found = {scope(call): call for call in earlier}
    return [
        replace(call, identity=old.identity, rows={key: {**row, "carried": True} for key, row in old.rows.items()})
        if (old := found.get(scope(call))) and not call.ruled_out
        else call
        for call in calls
    ]


def _record(call: Call, step: str, found: dict[str, Row], *, started: bool) -> None:
    if not started and not call.done and not call.rows:
        call.ruled_out = True  # with no row, so it is reported as not reached
        return
    asked, merge = due(call, step), _MERGES.get(step)
    # An answer about containers replaces a guess about `all` or a name; a failure about those is one about each.
    for word in (word for word in asked if not word.isdigit()):
        known = [key for key in call.rows if key.isdigit()]
        if word in found and known:
            failure = found.pop(word)
            found.update(dict.fromkeys(known, failure))
        elif word not in found:
            call.rows.pop(word, None)
    expected = [key for key, row in call.rows.items() if (key in asked or not call.done) and rows.goes_on(row)]
    for key in (key for key in expected if key not in found and not _only_planned(call.rows[key], step)):
        found[key] = call.blank_row(key, Refusal(Reason.CANNOT_VERIFY, f"the {step} did not find it", "run again"))
    call.done.append(step)
    for key, row in found.items():
        if step == "lookup" and row["_handover"]["looked_up"]:
            call.names[key], call.identity = row["name"], row["identity"]
        else:
            call.rows[key] = merge(call.rows.get(key) or call.blank_row(key), row) if merge else row
    if step == "lookup" and not found:  # the API shows that it is not selected
        call.done.append("release")
    if step == "release":
        _explain_missing_restart(call)


def _only_planned(row: Row, step: str) -> bool:
    """In check mode, cards that a reset would have cleared are still dirty, and cannot be verified."""
    return step == "verify" and bool(row["plan"]) and rows.goes_on(row)


def _needs_restart(call: Call, row: Row) -> bool:
    always = call.settings["restart"] == "always" and rows.goes_on(row)
    return always or row["reason"] == Reason.RESTART_NEEDED.value


def _wants_remote_restart(call: Call, row: Row) -> bool:
    allowed = call.has_credentials and call.settings["remote_restart"] and call.settings["restart"] != "never"
    return bool(allowed) and "release" in call.done and _needs_restart(call, row)


def _explain_missing_restart(call: Call) -> None:
    for key, row in call.rows.items():
        if _needs_restart(call, row) and not _wants_remote_restart(call, row):
            flags = ["-e gpu_reset_remote_restart=true"] * (not call.settings["remote_restart"])
            flags += ["-e gpu_reset_restart=if_needed"] * (call.settings["restart"] == "never")
            by_hand = f"restart the container, in Proxmox or with `pct reboot {key}` on its node; or "
            advice = f"run again with {' '.join(flags)}" if flags else "run again"
            row.update(
                ready=False,
                refused=True,
                reason=Reason.RESTART_NEEDED.value,
                message=row["message"] or "restart is set to always",
                advice=advice if call.has_credentials else f"{by_hand}give an API token and {advice}",
            )
