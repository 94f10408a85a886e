# SPDX-License-Identifier: GPL-3.0-or-later
"""Containers that are not on the node where they were looked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...module_utils._model.row_types import Row
from ...module_utils._model.seam import Handover
from .._input.request import ALL
from .calls import Call
from .inventory import Inventory


@dataclass
class Entry:
    """A row, with the inventory hosts that it answers."""

    row: Row
    owners: list[str]


def follow(calls: Sequence[Call], planned: Mapping[str, Sequence[str]], inventory: Inventory) -> list[Call]:
    """Further calls, for moved containers that the plan does not ask their new node for. `planned` is by host."""
    further: list[Call] = []
    for call in calls:
        journeys: dict[str, Call] = {}
        for key, row in call.rows.items():
            host = inventory.destination(row["moved_to"], call.host) if row.get("moved_to") else ""
            asked = planned.get(host, ())
            by_name = key not in call.owners and set(call.vmids) <= set(asked)
            if host and not (by_name or key in asked or ALL in asked):
                blank = replace(call, owners={}, rows={}, exclude=[], answered=False)
                journey = replace(blank, host=host, node=row["moved_to"], cluster=row["cluster"])
                journeys.setdefault(host, journey).owners[key] = call.owners_of(key)
        further += journeys.values()
    return further


def without_phantoms(entries: Sequence[Entry], calls: Sequence[Call], inventory: Inventory) -> list[Entry]:
    """Drop the rows of nodes that do not have a container, where another row tells of it, and pass their owners on."""
    real = [entry for entry in entries if not entry.row.get("moved_to")]
    by_node = {(entry.row.get("cluster"), entry.row["node"], entry.row["vmid"]): entry for entry in real}
    unanswered = {(entry.row["host"], entry.row["vmid"]): entry for entry in real if "cluster" not in entry.row}
    filtering = {
        call.host for call in calls if call.answered and (call.settings["match_tags"] or call.settings["match_names"])
    }
    found_elsewhere = _by_silent_peer(real)

    def is_superseded(entry: Entry) -> bool:
        row, left_out = entry.row, False
        if row.get("moved_to"):
            host = inventory.destination(row["moved_to"], row["host"])
            heir = by_node.get((row["cluster"], row["moved_to"], row["vmid"]))
            heir = heir or unanswered.get((host, row["vmid"])) or unanswered.get((host, None))
            left_out = host in filtering
        elif heir := found_elsewhere.get((row["host"], str(row["vmid"] or row["name"]))):
            heir.row["warnings"] = [*heir.row["warnings"], f"{row['host']}, of the same cluster, is unreachable"]
        if heir:
            heir.owners += entry.owners
        return bool(heir) or left_out

    return [entry for entry in entries if not is_superseded(entry)]


def _by_silent_peer(entries: Sequence[Entry]) -> dict[tuple[str, str], Entry]:
    """Each container that was found, under every unreachable host that is a node of its cluster."""
    silent = {entry.row["host"] for entry in entries if entry.row["state"] == "unreachable" and not entry.row["gpus"]}
    found = {}
    for entry in entries:
        row = entry.row
        if silent and row["state"] != "unreachable" and Handover.of(row).is_here:
            domain = row["host"].partition(".")[2]
            names = (each for node, ip in Handover.of(row).peers.items() for each in (node, f"{node}.{domain}", ip))
            for host in silent.intersection(names):
                found[host, str(row["vmid"])] = found[host, row["name"].lower()] = entry
    return found
