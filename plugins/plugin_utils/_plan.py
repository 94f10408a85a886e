# SPDX-License-Identifier: GPL-3.0-or-later
"""From inventory hosts to visits: which containers, reached how, with which settings."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..module_utils._core.errors import NotATarget, Reason, Refusal, bad_input
from ..module_utils._core.guest_config import parse_tags
from ..module_utils._core.inputs import parse_vmids
from ..module_utils._core.selection import is_selected, require_not_held
from . import _rows as rows
from ._rows import Row
from ._settings import Lookup, Settings

ALL = "all"


@dataclass(frozen=True)
class Host:
    name: str
    lookup: Lookup
    settings: Settings
    credentials: Settings


@dataclass
class Visit:
    """Containers that one module call serves. One inventory host, the carrier, makes that call for all of them."""

    carrier: str
    host: str  # where the module runs: the node, or the container itself
    node: str
    settings: Settings
    inside: bool = False
    has_credentials: bool = False
    identity: str = ""  # from inside: who looked the container up
    owners: dict[str, list[str]] = field(default_factory=dict)  # inventory hosts by vmid, or under ALL
    names: dict[str, str] = field(default_factory=dict)
    exclude: list[int] = field(default_factory=list)
    cluster: str = ""  # set when a container is followed to another node
    followed: bool = False
    confirmed: list[str] | None = None  # after a survey, the containers whose live jobs may be ended
    survey: dict[str, Row] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)

    @property
    def vmids(self) -> list[str]:
        return [ALL] if ALL in self.owners else list(self.owners)

    def blank_row(self, vmid: str, refusal: Refusal | None = None) -> Row:
        return self.adopt(rows.blank(self.node, None if vmid == ALL else int(vmid), refusal))

    def adopt(self, row: Row) -> Row:
        """From inside, a container knows neither its id nor its node."""
        own = {"node": self.node, "vmid": int(self.vmids[0]), "backend": "inside"} if self.inside else {}
        if self.identity:
            own["identity"] = self.identity
        merged = {**row, **own, "host": self.host}
        return {**merged, "name": row.get("name") or self.names.get(str(merged["vmid"]), "")}


def make_visits(hosts: Sequence[Host], inventory: Mapping[str, Sequence[str]], *, shared: bool) -> list[Visit]:
    """`inventory` has each host's groups. With `shared`, hosts with equal settings share one visit to a node."""
    visits: dict[str, Visit] = {}
    claimed: dict[tuple[str, str], Visit] = {}
    # Containers first: their own settings outrank those of a node that lists them too.
    for host in sorted(hosts, key=lambda each: each.lookup("proxmox_vmid") is None):
        place = _place_of(host, inventory)
        if place is None:
            continue
        draft, vmids = place
        key = json.dumps([draft.host, draft.inside, host.settings, host.credentials, shared or host.name])
        for vmid in vmids:
            visit = claimed.get((draft.host, vmid)) or visits.setdefault(key, draft)
            claimed[draft.host, vmid] = visit
            visit.owners.setdefault(vmid, []).append(host.name)
            visit.names.update(draft.names)
    for visit in visits.values():
        if ALL in visit.owners:
            others = (vmid for (host, vmid), owner in claimed.items() if host == visit.host and owner is not visit)
            visit.exclude = [int(vmid) for vmid in others if vmid != ALL]
    return list(visits.values())


def groups_by_host(task_vars: dict[str, Any]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for group, hosts in task_vars["groups"].items():
        for host in hosts:
            found.setdefault(str(host), []).append(str(group))
    return found


def find_node(name: str, near: str, inventory: Mapping[str, Sequence[str]]) -> str | None:
    """The inventory host for a Proxmox node. Of several `pve1.*`, the one that shares most with host `near`."""
    candidates = [name] if name in inventory else []
    candidates += [host for host in inventory if host.startswith(f"{name}.")]

    def likeness(host: str) -> tuple[bool, int]:
        same_domain = host.partition(".")[2] == near.partition(".")[2]
        return same_domain, len(set(inventory[host]) & set(inventory.get(near, ())))

    ranked = sorted(candidates, key=likeness, reverse=True)
    if ranked[1:] and likeness(ranked[0]) == likeness(ranked[1]):
        raise bad_input(f"node {name} of {near} could be {' or '.join(ranked)}", f"set gpu_reset_node for {near}")
    return ranked[0] if ranked else None


def _place_of(host: Host, inventory: Mapping[str, Sequence[str]]) -> tuple[Visit, list[str]] | None:
    settings, lookup = host.settings, host.lookup
    has_credentials = bool(host.credentials["api_host"])
    asked = lookup("vmid")
    wanted = None if asked is None else parse_vmids(asked)
    if lookup("proxmox_vmid") is None:
        if asked is None:
            return None
        vmids = [ALL] if wanted is None else [str(vmid) for vmid in wanted]
        return Visit(host.name, host.name, host.name, settings, has_credentials=has_credentials), vmids

    own = parse_vmids(lookup("proxmox_vmid")) or []
    node = str(lookup("proxmox_node") or settings["node"] or "")
    if len(own) != 1 or not node:
        raise bad_input(f"{host.name} needs one proxmox_vmid and a proxmox_node", "set both in the inventory")
    if wanted is not None and own[0] not in wanted:
        return None
    # Older releases of the inventory plugin set no proxmox_name, but all name the host after the guest.
    from_plugin = str(lookup("inventory_file")).endswith(("proxmox.yml", "proxmox.yaml"))
    vmid, name = str(own[0]), str(lookup("proxmox_name") or (host.name if from_plugin else ""))
    reached = settings["node"] or find_node(node, host.name, inventory)
    inside = settings["via"] == "container" or (settings["via"] == "auto" and not reached and has_credentials)
    target = host.name if inside else reached or node
    visit = Visit(host.name, target, node, settings, inside, has_credentials, names={vmid: name} if name else {})
    if inside:
        tags = parse_tags(str(lookup("proxmox_tags") or ""))
        if not is_selected(settings, name or host.name, tags):
            return None
        try:
            _require_reachable_inside(lookup, own[0], tags, ask_api=has_credentials)
        except Refusal as refusal:
            visit.owners[vmid] = []
            visit.rows[vmid] = visit.blank_row(vmid, refusal)
    return visit, [vmid]


def _require_reachable_inside(lookup: Lookup, vmid: int, tags: frozenset[str], *, ask_api: bool) -> None:
    """What the inventory already rules out. The API, where we can ask it, has the fresher status and tags."""
    if lookup("proxmox_vmtype") not in (None, "lxc"):
        raise NotATarget(Reason.BAD_INPUT, f"{vmid} is a virtual machine, not a container")
    if str(lookup("proxmox_template")).lower() in ("1", "true"):
        raise NotATarget(Reason.BAD_INPUT, f"{vmid} is a template")
    if not ask_api:
        require_not_held(vmid, tags)
        if lookup("proxmox_status") == "stopped":
            raise NotATarget(Reason.CONTAINER_STOPPED, f"container {vmid} is stopped", "start it in Proxmox")
