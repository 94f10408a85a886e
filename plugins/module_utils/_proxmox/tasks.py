# SPDX-License-Identifier: GPL-3.0-or-later
"""Proxmox tasks. An accepted request proves nothing: only a task's exit status does."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

STOPS = ("vzstop", "hastop")
STARTS = ("vzstart", "hastart")
REPLACEMENTS = ("vzdestroy", "vzcreate", "vzrestore")
CONSOLES = ("vncproxy", "termproxy", "spiceproxy")  # these tasks last as long as somebody looks, and block nothing
_POWER = (*STOPS, *STARTS, *REPLACEMENTS, "vzshutdown", "vzreboot", "vzmigrate", "hamigrate")
_UPID = re.compile(r"UPID:([\w.-]+):([0-9A-F]{8}):([0-9A-F]{8,9}):([0-9A-F]{8}):([^:\s]+):([^:\s]*):([^:\s]+):")


class Upid(NamedTuple):
    """The id of a Proxmox task. Such ids sort by the time at which their tasks began."""

    started: int
    process_start: int
    pid: int
    node: str
    kind: str
    subject: str
    user: str
    text: str

    def __str__(self) -> str:
        return self.text


def find_upid(text: str) -> Upid | None:
    """Return the last task id in a text. pvesh prints that id after the task's log, sometimes with no space between."""
    matches = list(_UPID.finditer(text))
    if not matches:
        return None
    node, pid, process_start, started, kind, subject, user = matches[-1].groups()
    return Upid(int(started, 16), int(process_start, 16), int(pid, 16), node, kind, subject, user, matches[-1].group())


def power_tasks(upids: Iterable[Upid], known: Collection[str]) -> list[Upid]:
    """Return the tasks that start, stop or replace a container and are not among the `known` ones, oldest first.

    We order them by their workers' start, because the clock may have been set back meanwhile.
    """
    old = set(known)
    new = (upid for upid in upids if upid.kind in _POWER and upid.text not in old)
    return sorted(new, key=lambda upid: (upid.process_start, upid.pid))


@dataclass(frozen=True)
class ProxmoxTask:
    """A Proxmox task, and how it has ended if it has."""

    upid: Upid
    exit_status: str | None = None  # None while the task runs
    log: tuple[str, ...] = ()

    @property
    def succeeded(self) -> bool:
        return bool(re.fullmatch(r"OK|WARNINGS: \d+", self.exit_status or ""))

    @property
    def warnings(self) -> list[str]:
        return [line.removeprefix("WARN: ") for line in self.log if line.startswith("WARN: ")]


def exit_status_of(log: Sequence[str]) -> str | None:
    match = re.fullmatch(r"TASK (?:(OK|WARNINGS: \d+)|ERROR: (.*))", log[-1] if log else "")
    return (match.group(1) or match.group(2)) if match else None


def only_ours_since(later: Sequence[Upid], identity: str) -> bool:
    """Tell whether the tasks since our decision to stop are only our stop, HA's execution of it, and starts."""
    if not later or later[0].kind not in STOPS or later[0].user != identity:
        return False
    rest = [upid.kind for upid in later[1:] if upid.kind not in STARTS]
    return not rest or (later[0].kind == "hastop" and rest == ["vzstop"])
