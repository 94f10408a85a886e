# SPDX-License-Identifier: GPL-3.0-or-later
"""The options `keep` and `only`: which jobs the caller names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .errors import bad_input
from .model import Job, Observation, Process
from .programs import SHELLS, units_of
from .text import listing, masked_command, shortened

MAX_ITEMS = 200
_KINDS = ("user", "unit", "container", "text")


class Selector(NamedTuple):
    kind: str
    value: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.value}"

    @property
    def place(self) -> int | None:
        return None if self.value == "node" else int(self.value)


def parse_selectors(value: Any, option: str) -> tuple[Selector, ...]:
    """From a list, or from a text with commas or lines between its items. An item may have spaces."""
    if isinstance(value, str):
        items: Iterable[Any] = re.split(r"[,\r\n]", re.sub(r"(?s)^\s*\[(.*)\]\s*$", r"\1", value))
    else:
        items = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
    # In YAML, `- user: ann` is a mapping.
    texts = [
        text.strip().strip("\"'")
        for item in items
        for text in (
            [f"{key}:{each or ''}" for key, each in item.items()] if isinstance(item, Mapping) else [str(item)]
        )
    ]
    if len(texts) > MAX_ITEMS:
        raise bad_input(f"{option} has {len(texts)} items; the limit is {MAX_ITEMS}")
    return tuple(dict.fromkeys(_selector(text, option) for text in texts if text))


def _selector(text: str, option: str) -> Selector:
    match = re.fullmatch(r"(?s)([A-Za-z]+) ?:(?![:/])\s*(.*)", text)
    kind, value = (match[1].lower(), match[2]) if match else ("text", text)
    shown = f"{option}: '{shortened(masked_command([text]), 60)}'"
    if kind not in _KINDS:
        advice = "write user:NAME, unit:NAME or container:VMID; for a text that has a colon, put text: before it"
        raise bad_input(f"{shown} is of no known kind", advice)
    if not value:
        raise bad_input(f"{shown} names nothing")
    if kind == "container" and option != "keep":
        raise bad_input(f"{shown} cannot be: no other container's job is ever ended", "use it in gpu_reset_keep")
    if kind == "container" and not re.fullmatch(r"(?i)node|[0-9]{3,9}", value):
        raise bad_input(f"{shown} is neither container:VMID nor container:node", "`pct list` shows the ids")
    return Selector(kind, value.lower() if kind == "container" else value)


@dataclass(frozen=True)
class Keeping:
    keep: tuple[Selector, ...] = ()
    only: tuple[Selector, ...] = ()
    user_names: Mapping[int, str] | None = None

    @property
    def users(self) -> list[str]:
        """Those given by name."""
        return [each.value for each in (*self.keep, *self.only) if each.kind == "user" and not each.value.isdigit()]

    def places(self, vmid: int | None) -> frozenset[int | None]:
        """From inside, no other container is in sight, and `node` would mean this very machine."""
        return frozenset(each.place for each in self.keep if each.kind == "container" and vmid is not None)

    def require_known_users(self) -> None:
        unknown = [user for user in self.users if user not in (self.user_names or {}).values()]
        if unknown:
            raise bad_input(
                f"there is no user {listing(unknown)} in the container's /etc/passwd",
                "check the name; for a user of a directory service, write user:UID",
            )

    def marked(self, job: Job, vmid: int | None) -> Job:
        own = [*job.launchers, *(holder.process for holder in job.holders)]
        named = self.excuses(own, vmid) or any(self._names_manager(each, job) for each in self.keep)
        return replace(job, named=True) if named else job

    def excuses(self, processes: Sequence[Process], vmid: int | None) -> bool:
        if any(self._matches(each, processes, from_node=vmid is not None) for each in self.keep):
            return True
        return bool(self.only) and not any(self._matches(each, processes) for each in self.only)

    def unmatched(self, seen: Observation) -> list[str]:
        """A warning for each name that fits no job."""

        def fits(selector: Selector) -> bool:
            if selector.kind == "container":
                return any(holder.process.container == selector.place for holder in seen.kept)
            return any(
                self._matches(selector, job.processes) or self._names_manager(selector, job) for job in seen.jobs
            )

        running = listing(shortened(job.head.command, 80) for job in seen.jobs) or "nothing"
        return [
            f"{option}: {masked_command([str(each).removeprefix('text:')])} matches no job; what runs is: {running}"
            for option, selectors in (("keep", self.keep), ("only", self.only))
            for each in selectors
            if not fits(each)
        ]

    def _names_manager(self, selector: Selector, job: Job) -> bool:
        """`ollama serve` means what it runs. A shell's command line has those of its other jobs too."""
        manager = job.manager
        if selector.kind != "text" or manager is None or manager.name in SHELLS or manager.is_an_init:
            return False
        return self._matches(selector, [manager])

    def _matches(self, selector: Selector, processes: Sequence[Process], *, from_node: bool = False) -> bool:
        kind, value = selector
        if kind == "container":
            return from_node and any(each.container == selector.place for each in processes)
        if kind == "unit":
            return any({value, f"{value}.service"} & set(units_of(each)) for each in processes)
        if kind == "user":
            # Under sudo or su, a launcher is another user than the job's.
            uids = {each.uid for each in processes if each.mapped or each.opened} or {p.uid for p in processes}
            return any(value in (str(uid), (self.user_names or {}).get(uid)) for uid in uids if uid is not None)
        return any(value in " ".join(each.argv) or value == each.name for each in processes)
