# SPDX-License-Identifier: GPL-3.0-or-later
"""Turning the hosts' checked requests into the plan: the invocation, and the calls that each host makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...module_utils._model.advice import playbook
from ...module_utils._model.errors import Refusal, bad_input, problem_of
from ...module_utils._model.text import listing
from .._input.request import ALL, HostRequest
from . import guards
from .calls import Call, make_calls
from .inventory import Inventory
from .invocation import RESET, Invocation

_COMMON_SETTINGS = ("confirm", "canary", "batch", "max_fail_percent", "launch_together", "run", "run_state")
_SCOPE = ("match_tags", "match_names", "gpus", "keep", "only")


def make_plan(checked: Sequence[Mapping[str, Any]], groups: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Return the plan for the hosts whose results of `_check_variables` are in `checked`.

    Our playbooks plan once for all hosts. In a role, each host plans for itself.
    """
    invocation = _merged([Invocation(**host["own_invocation"]) for host in checked])
    calls = _calls_unless_refused(invocation, checked, Inventory(groups))
    by_caller: dict[str, list[dict[str, Any]]] = {}
    asked: dict[str, list[str]] = {}
    for call in calls:
        by_caller.setdefault(call.caller, []).append(vars(call))
        asked.setdefault(call.host, []).extend(call.vmids)
    return {
        "invocation": vars(invocation),
        "calls": by_caller,
        "asked": asked,
        "needs_count": invocation.kind.module == RESET and guards.needs_count(invocation, calls),
        "together": invocation.launches_together and not invocation.error,
        "rollout": _rollout(invocation, calls),
    }


def _merged(invocations: Sequence[Invocation]) -> Invocation:
    """Return the first host's invocation, with the first refusal and all notes of any host."""
    first_error = next((invocation.error for invocation in invocations if invocation.error), None)
    notes = dict.fromkeys(note for invocation in invocations for note in invocation.notes)
    return replace(invocations[0], error=first_error, notes=list(notes))


def _calls_unless_refused(
    invocation: Invocation, checked: Sequence[Mapping[str, Any]], inventory: Inventory
) -> list[Call]:
    """Return the calls, and give the invocation its settings. If the calls are refused, give it that error.

    A refused pass of the watchdog still makes its calls, to tell of the runs that are down.
    """
    usable = [host for host in checked if host["request"]["settings"]]
    if not usable or (invocation.error and not invocation.kind.watches):
        return []
    invocation.settings = _common_settings(HostRequest(**usable[0]["request"]))
    try:
        return _calls(invocation, usable, inventory)
    except Refusal as refusal:
        invocation.error = invocation.error or problem_of(refusal)
        return []


def _common_settings(request: HostRequest) -> dict[str, Any]:
    settings = {name: request.settings[name] for name in _COMMON_SETTINGS}
    return {**settings, "new_retries": request.settings["launch_retries"] if request.changes_retries else None}


def _calls(invocation: Invocation, checked: Sequence[Mapping[str, Any]], inventory: Inventory) -> list[Call]:
    own_requests = {result["host"]: result["request"] for result in checked}
    requests = {host: HostRequest(**request) for host, request in {**checked[0]["neighbours"], **own_requests}.items()}
    needs_no_vmid = invocation.kind.gives_orders or invocation.playbook == "gpu_history"
    if needs_no_vmid and not any(map(_names_a_target, requests.values())):
        requests = {host: replace(request, vmids=[ALL], asks_every_node=False) for host, request in requests.items()}
    calls = make_calls(
        requests,
        inventory,
        shared=bool(invocation.playbook),
        launches=invocation.launches or invocation.kind.gives_orders,
    )
    if not calls and (invocation.playbook or not invocation.has_other_hosts):
        raise nothing_named(list(own_requests), invocation)
    earlier_rows = {_scope(Call(**call)): call["rows"] for call in checked[0]["earlier"]}
    return [replace(call, earlier=earlier_rows.get(_scope(call), {})) for call in calls if call.caller in own_requests]


def _names_a_target(request: HostRequest) -> bool:
    return bool(request.vmids or request.is_container or request.settings["via"] == "host")


def nothing_named(hosts: Sequence[str], invocation: Invocation) -> Refusal:
    name = f"{invocation.playbook or 'PLAYBOOK'}.yml"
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
    """Return a text that is equal for calls that mean the same containers, cards and jobs.

    A role builds on the rows of the role before it only if their scopes are equal.
    """
    return repr([call.host, call.vmids, *(call.settings[name] for name in _SCOPE)])


def _rollout(invocation: Invocation, calls: Sequence[Call]) -> dict[str, Any]:
    """Return the `hosts` and the `serial` of a fleet's play. Ansible repeats the last number of `serial`."""
    callers = list(dict.fromkeys(call.caller for call in calls if not call.ruled_out))
    if not callers:
        return {"callers": ["!all"], "batches": [1]}
    return {
        "callers": callers,
        "batches": [size for size in (invocation.settings["canary"], invocation.settings["batch"]) if size],
    }
