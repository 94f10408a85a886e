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
    """Return further calls, for the moved containers whose new node is not asked for them anyway.

    `planned` has the words that the plan asks each host for.
    """
    further: list[Call] = []
    for call in calls:
        journeys: dict[str, Call] = {}
        for key, row in call.rows.items():
            host = inventory.destination(row["moved_to"], call.host) if row.get("moved_to") else ""
            asked = planned.get(host, ())
            is_asked_by_name = key not in call.owners and set(call.vmids) <= set(asked)
            if host and not (is_asked_by_name or key in asked or ALL in asked):
                blank = replace(call, owners={}, rows={}, exclude=[], answered=False)
                journey = replace(blank, host=host, node=row["moved_to"], cluster=row["cluster"])
                journeys.setdefault(host, journey).owners[key] = call.owners_of(key)
        further += journeys.values()
    return further


def without_phantoms(entries: Sequence[Entry], calls: Sequence[Call], inventory: Inventory) -> list[Entry]:
    """Drop the rows of nodes that do not have a container, if another row tells of that container.

    The other row, the heir, takes over the owners of the dropped row.
    """
    real = [entry for entry in entries if not entry.row.get("moved_to")]
    by_node = {(entry.row.get("cluster"), entry.row["node"], entry.row["vmid"]): entry for entry in real}
    unanswered = {(entry.row["host"], entry.row["vmid"]): entry for entry in real if "cluster" not in entry.row}
    filtering_hosts = {
        call.host for call in calls if call.answered and (call.settings["match_tags"] or call.settings["match_names"])
    }
    found_elsewhere = _by_silent_peer(real)

    def is_superseded(entry: Entry) -> bool:
        row = entry.row
        left_out = False  # by the filters for tags and names, on the container's new node
        if row.get("moved_to"):
            host = inventory.destination(row["moved_to"], row["host"])
            heir = by_node.get((row["cluster"], row["moved_to"], row["vmid"]))
            heir = heir or unanswered.get((host, row["vmid"])) or unanswered.get((host, None))
            left_out = host in filtering_hosts
        elif heir := found_elsewhere.get((row["host"], str(row["vmid"] or row["name"]))):
            heir.row["warnings"] = [*heir.row["warnings"], f"{row['host']}, of the same cluster, is unreachable"]
        if heir:
            heir.owners += entry.owners
        return bool(heir) or left_out

    return [entry for entry in entries if not is_superseded(entry)]


def _by_silent_peer(entries: Sequence[Entry]) -> dict[tuple[str, str], Entry]:
    """Return the entry of each container that was found, keyed by each unreachable node of its cluster.

    An entry appears twice for each such node: with the container's id, and with its name.
    """
    silent = {entry.row["host"] for entry in entries if entry.row["state"] == "unreachable" and not entry.row["gpus"]}
    by_peer = {}
    for entry in entries:
        row = entry.row
        if silent and row["state"] != "unreachable" and Handover.of(row).is_here:
            domain = row["host"].partition(".")[2]
            names = (name for node, ip in Handover.of(row).peers.items() for name in (node, f"{node}.{domain}", ip))
            for host in silent.intersection(names):
                by_peer[host, str(row["vmid"])] = by_peer[host, row["name"].lower()] = entry
    return by_peer
