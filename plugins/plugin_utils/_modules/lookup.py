# SPDX-License-Identifier: GPL-3.0-or-later
"""The base of the lookups through which the roles call the controller's pure functions.

They are lookups, and no filters, because Ansible never templates a lookup's result. Before ansible-core 2.19, it does
template a filter's result that has come through `hostvars`, and rows have text that a container chose.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.plugins.lookup import LookupBase

from .._planning.progress import HostProgress


class HostLookup(LookupBase):
    """A lookup that reads what earlier tasks have left in the variables of this host and of the others."""

    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **_: Any) -> list[Any]:
        self.variables = variables or {}
        return self.find(terms)

    def find(self, terms: list[str]) -> list[Any]:
        raise NotImplementedError

    def hosts_with(self, variable: str, hosts: str) -> list[Mapping[str, Any]]:
        """Return the variables of those hosts in the list named `hosts` that have `variable`."""
        found = (self.variables["hostvars"][host] for host in self.variables[hosts])
        return [theirs for theirs in found if variable in theirs]

    def callers(self) -> list[HostProgress]:
        """Return how far each host has got that makes a call in one of our playbooks."""
        plan = self.variables["_gpu_plan"]
        return [HostProgress(self.variables["hostvars"][host], plan) for host in plan["calls"]]

    def progress(self) -> HostProgress | None:
        """Return how far this host has got; None if the play has begun in its middle."""
        if "_gpu_plan" not in self.variables:
            return None
        return HostProgress(self.variables, counting="_gpu_counting" in self.variables)
