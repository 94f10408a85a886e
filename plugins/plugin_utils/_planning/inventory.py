# SPDX-License-Identifier: GPL-3.0-or-later
"""Finding the inventory host for a Proxmox node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils._model.errors import Refusal, bad_input


class Inventory:
    """The hosts and their groups, by the node that each name could mean."""

    def __init__(self, groups: Mapping[str, Sequence[str]]) -> None:
        self._groups: dict[str, set[str]] = {}
        self._by_node: dict[str, list[str]] = {}
        for group, hosts in groups.items():
            for host in hosts:
                self._groups.setdefault(host, set()).add(group)
        for host in self._groups:
            parts = host.split(".")
            for length in range(1, len(parts) + 1):
                self._by_node.setdefault(".".join(parts[:length]), []).append(host)

    def find_node(self, name: str, near: str) -> str | None:
        """Return the inventory host for a Proxmox node.

        If there are several, such as `pve1.a` and `pve1.b`, the host that shares its domain and most groups with the
        host `near` wins. A tie is refused.
        """

        def likeness(host: str) -> tuple[bool, int]:
            same_domain = host.partition(".")[2] == near.partition(".")[2]
            return same_domain, len(self._groups[host] & self._groups.get(near, set()))

        ranked = sorted(self._by_node.get(name, ()), key=likeness, reverse=True)
        if ranked[1:] and likeness(ranked[0]) == likeness(ranked[1]):
            raise bad_input(f"node {name} of {near} could be {' or '.join(ranked)}", f"set gpu_reset_node for {near}")
        return ranked[0] if ranked else None

    def destination(self, node: str, near: str) -> str:
        """Return the host on which to look for a container that has moved to `node`, or "" if that is ambiguous."""
        try:
            return self.find_node(node, near) or node
        except Refusal:
            return ""
