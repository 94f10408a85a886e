# SPDX-License-Identifier: GPL-3.0-or-later
"""Which guests the caller means, and which guests a module must leave alone."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .._model.advice import extra_vars
from .._model.errors import NotATarget, Reason, bad_input
from .._model.inputs import VMID_ADVICE, parse_vmids, words
from .._model.text import listing
from .guest_config import HOLD_TAG


@dataclass(frozen=True)
class Selection:
    """The options vmid, match_tags and match_names."""

    containers: list[int | str] | None  # ids and names, or None for all containers
    tags: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Selection:
        return cls(
            parse_vmids(options["vmid"]),
            tuple(tag.lower() for tag in words(options["match_tags"], "match_tags")),
            tuple(pattern for item in options["match_names"] or () for pattern in item.split()),
        )

    def matches(self, name: str, tags: Collection[str]) -> bool:
        has_tag = not self.tags or any(tag in tags for tag in self.tags)
        has_name = not self.patterns or any(fnmatch.fnmatchcase(name, pattern) for pattern in self.patterns)
        return has_tag and has_name


def resolve_name(name: str, names: Mapping[int, str]) -> int:
    """Return the id of the container that has this name. Refuse if the cluster has none, or several."""
    vmids = sorted(vmid for vmid, hostname in names.items() if hostname.lower() == name)
    if not vmids:
        raise bad_input(f"vmid '{name}' is not a container id, nor the name of a container here", VMID_ADVICE)
    if vmids[1:]:
        raise bad_input(
            f"containers {listing(vmids)} are all named {name}", ["give the id, as with ", extra_vars(vmid=vmids[0])]
        )
    return vmids[0]


def require_lxc(vmid: int, guests: Mapping[int, tuple[str, str]], hint: str) -> str:
    """Return the node of container `vmid`. Refuse if there is no such guest, or if it is a virtual machine."""
    if vmid not in guests:
        raise bad_input(f"there is no container {vmid}", f"check the id with `pct list`; {hint}")
    node, kind = guests[vmid]
    if kind != "lxc":
        raise NotATarget(Reason.BAD_INPUT, f"{vmid} is a virtual machine, not a container", "pct list")
    return node


def require_container(vmid: int, name: str, expected_name: str | None, *, template: bool) -> None:
    if expected_name and expected_name != name:
        raise bad_input(
            f"container {vmid} is named {name} here, but {expected_name} in the inventory",
            "refresh the inventory; if two clusters share node names, set gpu_reset_node",
        )
    if template:
        raise NotATarget(Reason.BAD_INPUT, f"{vmid} is a template", "give the id of a container made from it")


def require_not_held(vmid: int | None, tags: Collection[str]) -> None:
    if HOLD_TAG in tags:
        raise NotATarget(
            Reason.HELD, f"container {vmid} has the tag {HOLD_TAG}", "ask whoever set it; then remove the tag"
        )
