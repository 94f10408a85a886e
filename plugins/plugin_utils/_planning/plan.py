# SPDX-License-Identifier: GPL-3.0-or-later
"""From the hosts' checked requests to the plan: the run, and the calls that each host makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...module_utils._model.advice import playbook
from ...module_utils._model.errors import Refusal, bad_input
from ...module_utils._model.text import listing
from .._input.request import HostRequest
from . import guards
from .calls import Call, make_calls
from .inventory import Inventory
from .rows import problem_of
from .run import RESET, PlayRun

_WHOLE_RUN = ("confirm", "canary", "batch", "max_fail_percent")
_SCOPE = ("match_tags", "match_names", "gpus", "keep", "only")


def plan(checked: Sequence[Mapping[str, Any]], groups: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Plan for the hosts whose results of `_check_variables` these are: all in our playbooks, and one in a role."""
    runs = [PlayRun(**each["run"]) for each in checked]
    run = replace(runs[0], error=next((each.error for each in runs if each.error), None))
    run.notes = list(dict.fromkeys(note for each in runs for note in each.notes))
    calls: list[Call] = []
    try:
        if not run.error:
            run.settings = {name: checked[0]["request"]["settings"][name] for name in _WHOLE_RUN}
            calls = _calls(run, checked, Inventory(groups))
    except Refusal as refusal:
        run.error = problem_of(refusal)

    by_caller: dict[str, list[dict[str, Any]]] = {}
    asked: dict[str, list[str]] = {}
    for call in calls:
        by_caller.setdefault(call.caller, []).append(vars(call))
        asked.setdefault(call.host, []).extend(call.vmids)
    return {
        "run": vars(run),
        "calls": by_caller,
        "asked": asked,
        "needs_count": run.kind.module == RESET and guards.needs_count(run, calls),
        "rollout": _rollout(run, calls),
    }


def _calls(run: PlayRun, checked: Sequence[Mapping[str, Any]], inventory: Inventory) -> list[Call]:
    own = {each["host"]: each["request"] for each in checked}
    requests = {host: HostRequest(**request) for host, request in {**checked[0]["neighbours"], **own}.items()}
    calls = make_calls(requests, inventory, shared=bool(run.playbook), launches=run.launches)
    if not calls and (run.playbook or not run.has_other_hosts):
        raise nothing_named(list(own), run)
    earlier = {_scope(Call(**call)): call["rows"] for call in checked[0]["earlier"]}
    return [replace(call, earlier=earlier.get(_scope(call), {})) for call in calls if call.caller in own]


def nothing_named(hosts: Sequence[str], run: PlayRun) -> Refusal:
    name = f"{run.playbook or 'PLAYBOOK'}.yml"
    return bad_input(
        f"no container is named for {listing(hosts)}: a node needs vmid, and a container proxmox_vmid and proxmox_node",
        [
            "for a container on that node: ",
            playbook(name, host=hosts[0], vmid=200),
            " ; for that machine itself: ",
            playbook(name, host=hosts[0], gpu_reset_via="host"),
        ],
    )


def _scope(call: Call) -> str:
    """A role builds on the one before it only if both mean the same containers, cards and jobs."""
    return repr([call.host, call.vmids, *(call.settings[name] for name in _SCOPE)])


def _rollout(run: PlayRun, calls: Sequence[Call]) -> dict[str, Any]:
    """Return a fleet's `hosts` and `serial`, which repeats its last number."""
    callers = list(dict.fromkeys(call.caller for call in calls if not call.ruled_out))
    if not callers:
        return {"callers": ["!all"], "batches": [1]}
    return {"callers": callers, "batches": [size for size in (run.settings["canary"], run.settings["batch"]) if size]}
