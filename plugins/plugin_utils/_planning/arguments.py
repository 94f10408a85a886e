# SPDX-License-Identifier: GPL-3.0-or-later
"""Turning a call into the arguments of its module. The arguments hold no secret, because -v shows them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...module_utils._model.seam import PassedGate, RoleInput
from ...module_utils._request.specs import SPECS
from .._input.settings import credentials, options_for, setting_of
from .calls import Call
from .invocation import LAUNCH, PURGE, RESET, VERIFY, Invocation

_STEPS = SPECS[RESET]["then"]["options"]
_FOR_THE_API = ("match_tags", "match_names", "restart", "remote_restart", "shm", "tmp", "allow_pending", "timeout")


def of_call(call: Call, invocation: Invocation, confirmed: Collection[str] | None, *, counting: bool) -> dict[str, Any]:
    """Return the arguments with which a task runs the call's module.

    After a count, `confirmed` has the containers whose live jobs may be ended, as HOST/VMID.
    """
    module = "gpu_release" if call.inside and invocation.kind.module == RESET else invocation.kind.module
    options = _options(module, call)
    if invocation.kind.gives_orders:
        options.pop("name", None)  # the controller needs all runs, to refuse a name that fits none
    elif counting:
        options.update(_options_for_the_count(call, invocation))
    elif invocation.then:
        options["then"] = _further_steps(call, invocation)
    return {
        "label": ",".join(call.vmids),
        "host": call.host,
        "way": "inside" if call.inside else "node",
        "options": options,
        "role": vars(_role_input(call, invocation, confirmed, counting=counting)),
        **(_for_the_api(call, counting=counting) if call.inside else {}),
    }


def of_orders(call: Call, invocation: Invocation, orders: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, Any]:
    """Return the arguments with which the module gpu_run carries out `orders`, which are keyed by container."""
    call = replace(call, owners={key: [] for key in orders})
    options = _options("gpu_run", call)
    for name in ("name", "state", "match_tags", "match_names"):
        options.pop(name, None)
    role = RoleInput(
        names=call.names,
        playbook=invocation.name,
        then={module: step for module, step in _further_steps(call, invocation).items() if module != LAUNCH},
        notifies=bool(call.settings["notify"]),
        orders={call.key_on_target(key): of_container for key, of_container in orders.items()},
    )
    return {
        "label": ",".join(orders),
        "host": call.host,
        "way": "inside" if call.inside else "node",
        "options": options,
        "role": vars(role),
    }


def only_planned(call: Call, invocation: Invocation) -> list[str]:
    """Return the containers that cannot be verified, because a reset in check mode has only planned to clear them."""
    rows = call.earlier.items() if invocation.kind.module == VERIFY else ()
    return [key for key, row in rows if row["plan"] and not row["refused"]]


def _options_for_the_count(call: Call, invocation: Invocation) -> dict[str, Any]:
    """Return the options that differ while the module only counts live jobs."""
    settings = call.settings
    # Stacks help to tell a job's state, which matters only if the state decides whether the job is ended.
    options: dict[str, Any] = {"stacks": settings["stacks"] and settings["live_jobs"] in ("end_hung", "end_idle")}
    if not call.inside:
        options.update(restart="never", start_stopped=False)
    if invocation.launches_together:
        options["then"] = _further_steps(call, invocation)
    return options


def _options(module: str, call: Call) -> dict[str, Any]:
    options = options_for(module, call.settings)
    if module == VERIFY:
        options["wait"] = _verification_wait(call)
    if not call.inside:
        return {**options, "vmid": call.vmids}
    if module != "gpu_release":
        return {**options, **credentials(lambda _: None, {})}  # blanks keep the user's module_defaults out
    # From inside, the container's hold tag may be unknown. Only a live_jobs that the caller has set overrides that.
    if options["live_jobs"] == "end" and not call.names_live_jobs:
        del options["live_jobs"]
    return options


def _further_steps(call: Call, invocation: Invocation) -> dict[str, Any]:
    """Return the option `then`: the options of each step that follows the reset, keyed by the step's module."""

    def options(module: str) -> dict[str, Any]:
        values = {name: call.settings.get(setting_of(module, name)) for name in _STEPS[module]["options"]}
        return {name: value for name, value in values.items() if value is not None}

    steps = {
        module: options(module) for module in invocation.then if module != PURGE or call.settings["purge"] != "never"
    }
    steps[VERIFY]["wait"] = _verification_wait(call)
    return steps


def _verification_wait(call: Call) -> Any:
    """Return how long the verification may wait. A caller who queues for cards can lose them to another caller."""
    settings = call.settings
    may_be_overtaken = settings["live_jobs"] == "wait" and (settings["claim"] or settings["need_gpus"])
    return max(settings["verify_wait"], settings["timeout"] if may_be_overtaken else 0)


def _role_input(call: Call, invocation: Invocation, confirmed: Collection[str] | None, *, counting: bool) -> RoleInput:
    places = (place.rpartition("/") for place in confirmed or ())
    confirmed_here = [call.key_on_target(vmid) for host, _slash, vmid in places if host == call.host]
    launches = invocation.kind.module == LAUNCH
    return RoleInput(
        names=call.names,
        exclude=[*call.exclude, *only_planned(call, invocation)],
        cluster=call.cluster,
        counts=counting,
        confirmed=None if confirmed is None else confirmed_here,
        earlier={call.key_on_target(vmid): row["_handover"] for vmid, row in call.earlier.items()},
        watches=invocation.kind.watches and not invocation.error,
        notifies=bool(call.settings["notify"]) and (invocation.kind.module == RESET or invocation.kind.watches),
        hold_was_read=call.asks_the_api,
        playbook=invocation.name if invocation.playbook else "",
        gates=_passed_gates(call) if launches else {},
        gated=launches and call.settings["launch_baseline"] is not None,
    )


def _passed_gates(call: Call) -> dict[str, PassedGate]:
    """Return the cards that have passed a verification, in the role before or in an earlier job of AWX."""
    baseline = call.settings["launch_baseline"]
    from_awx = {
        key.partition("/")[2]: row for key, row in (baseline or {}).items() if key.partition("/")[0] == call.host
    }
    return {
        call.key_on_target(key): {"cards": row["cuda_visible_devices"], "claim": row.get("claim", "")}
        for key, row in {**from_awx, **call.earlier}.items()
        if isinstance(row, Mapping) and row.get("ready") and row.get("cuda_visible_devices")
    }


def _for_the_api(call: Call, *, counting: bool) -> dict[str, Any]:
    """Return what the controller needs to look a container up, and to restart it."""
    settings = call.settings
    may_restart = call.asks_the_api and settings["remote_restart"] and settings["restart"] != "never" and not counting
    options = {name: settings[name] for name in _FOR_THE_API if settings[name] is not None}
    return {
        "has_token": call.asks_the_api,
        "may_restart": may_restart,
        "api_role": vars(RoleInput(names=call.names, remote=True)),
        "api": {**options, "vmid": call.vmids},
    }
