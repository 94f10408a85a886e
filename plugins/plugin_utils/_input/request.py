# SPDX-License-Identifier: GPL-3.0-or-later
"""From one host's variables to its checked request."""

from __future__ import annotations

import hmac
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._model.errors import NotATarget, Problem, Reason, Refusal, bad_input, problem_of
from ...module_utils._model.inputs import parse_vmids
from ...module_utils._proxmox.guest_config import parse_tags
from ...module_utils._proxmox.selection import Selection, require_not_held
from .._output.delivery import parse_audience
from .settings import Lookup, Settings, credentials, resolve

ALL = "all"
_SALT = os.urandom(16)  # at import, so that the forks of one playbook agree


@dataclass
class HostRequest:
    """What one inventory host asks for."""

    settings: Settings = field(default_factory=dict)
    login: Settings = field(default_factory=dict)
    launch: Settings = field(default_factory=dict)  # the command and its variables, which may have secrets
    vmids: list[str] | None = None  # the variable vmid: ids, names, or ALL
    asks_every_node: bool = False  # vmid is not the inventory's word for this very host
    changes_retries: bool = False  # gpu_launch_retries was given to this very playbook, and not by the inventory
    names_live_jobs: bool = False  # the caller has said what becomes of them
    # For a host that stands for a container:
    vmid: str = ""
    node: str = ""
    name: str = ""  # that Proxmox has for it, if the inventory knows
    matches: bool = True  # gpu_reset_match_*, going by the inventory
    unplaced: Problem | None = None  # why it cannot be found
    ruled_out: Problem | None = None  # why it is no target from inside

    @property
    def is_container(self) -> bool:
        return bool(self.vmid or self.unplaced)

    @property
    def has_credentials(self) -> bool:
        return bool(self.login.get("api_host"))


def make_request(
    host: str, variable: Lookup, setting: Lookup, defaults: Mapping[str, Any], environment: Mapping[str, str]
) -> HostRequest:
    request = HostRequest(resolve(setting, defaults), credentials(setting, environment))
    request.names_live_jobs = setting("live_jobs") is not None
    _set_secrets_apart(request)
    if (asked := variable("vmid")) is not None:
        request.vmids = [str(vmid) for vmid in parse_vmids(asked) or [ALL]]
    if variable("proxmox_vmid") is not None and request.settings["via"] != "host":
        try:
            _describe_container(request, host, variable)
        except Refusal as refusal:
            request.unplaced = problem_of(refusal)
    return request


def _set_secrets_apart(request: HostRequest) -> None:
    """Take what may be secret out of the settings, which -v shows.

    Hosts share a call only if their settings are equal, so the settings keep one digest of all that is taken out.
    """
    settings = request.settings
    launch = {name: settings.pop(f"launch_{name}") for name in ("command", "env")}
    audience = parse_audience(settings["notify"], settings.pop("notify_users"))
    request.launch = {name: value for name, value in launch.items() if value is not None}
    settings["notify"] = not audience.is_empty
    settings["digest"] = hmac.new(_SALT, repr([launch, audience]).encode(), "sha256").hexdigest()


def _describe_container(request: HostRequest, host: str, variable: Lookup) -> None:
    own = parse_vmids(variable("proxmox_vmid")) or []
    request.vmid = str(own[0]) if len(own) == 1 and isinstance(own[0], int) else ""
    request.node = str(variable("proxmox_node") or request.settings["node"] or "")
    if not request.vmid or not request.node:
        raise bad_input(f"{host} needs one proxmox_vmid and a proxmox_node", "set both in the inventory")
    # Older releases of the inventory plugin set no proxmox_name, but all name the host after the guest.
    from_plugin = str(variable("inventory_file")).endswith(("proxmox.yml", "proxmox.yaml"))
    request.name = str(variable("proxmox_name") or (host if from_plugin else ""))
    tags = parse_tags(str(variable("proxmox_tags") or ""))
    request.matches = Selection.parse({**request.settings, "vmid": ALL}).matches(request.name or host, tags)
    try:
        _require_target(variable, int(request.vmid), tags, ask_api=request.has_credentials)
    except NotATarget as refusal:
        request.ruled_out = problem_of(refusal)


def _require_target(variable: Lookup, vmid: int, tags: frozenset[str], *, ask_api: bool) -> None:
    """Refuse a guest that the inventory rules out. Where we can ask the API, it has the fresher status and tags."""
    if variable("proxmox_vmtype") not in (None, "lxc"):
        raise NotATarget(Reason.BAD_INPUT, f"{vmid} is a virtual machine, not a container")
    if str(variable("proxmox_template")).lower() in ("1", "true"):
        raise NotATarget(Reason.BAD_INPUT, f"{vmid} is a template")
    if not ask_api:
        require_not_held(vmid, tags)
        if variable("proxmox_status") == "stopped":
            raise NotATarget(Reason.CONTAINER_STOPPED, f"container {vmid} is stopped", "start it in Proxmox")
