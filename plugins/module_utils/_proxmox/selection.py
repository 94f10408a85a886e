# SPDX-License-Identifier: GPL-3.0-or-later
"""Which guests a run means, and which it must leave alone."""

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

    containers: list[int | str] | None  # ids and names; None: all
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
        return (not self.tags or any(tag in tags for tag in self.tags)) and (
            not self.patterns or any(fnmatch.fnmatchcase(name, pattern) for pattern in self.patterns)
        )


def resolve_name(name: str, names: Mapping[int, str]) -> int:
    """The one container of the cluster that has this name."""
    found = sorted(vmid for vmid, each in names.items() if each.lower() == name)
    if not found:
        raise bad_input(f"vmid '{name}' is not a container id, nor the name of a container here", VMID_ADVICE)
    if found[1:]:
        raise bad_input(
            f"containers {listing(found)} are all named {name}", ["give the id, as with ", extra_vars(vmid=found[0])]
        )
    return found[0]


def require_lxc(vmid: int, guests: Mapping[int, tuple[str, str]], hint: str) -> str:
    """The node of container `vmid`."""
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
