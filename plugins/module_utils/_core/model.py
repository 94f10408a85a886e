# SPDX-License-Identifier: GPL-3.0-or-later
"""What an observation consists of."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from .text import masked_command

MIB = 1 << 20
NVIDIA_MAJOR = 195
MOST_IDLE_MIB = 256  # half of the smallest CUDA context, which must never pass for an idle floor
FIRST_CONTROL_MINOR = 254  # 254 is nvidia-modeset and 255 nvidiactl; cards lie below


@dataclass(frozen=True)
class Process:
    """Cards are named by device minor throughout, the one name that /proc and NVML share."""

    pid: int
    ppid: int = 1
    start: int = 0  # clock ticks since boot
    name: str = ""
    argv: tuple[str, ...] = ()
    container: int | None = None
    cgroup: str = "/"
    thread: int = 0  # a living thread to read through, as a dead leader shows nothing
    forked: bool = False  # has not called exec since its fork
    leader_dead: bool = False
    dying: bool = False  # every thread is killed or in exit
    ignores_term: bool = False
    opened: frozenset[int] = frozenset()
    mapped: frozenset[int] = frozenset()
    cuda_thread: bool = False
    maps_uvm: bool = False  # the sign of a context where NVML names no pid that we can use
    torch: bool = False
    unreadable: bool = False

    @property
    def key(self) -> tuple[int, int]:
        """Tells this process from a later one with the same pid."""
        return self.pid, self.start

    @property
    def command(self) -> str:
        return masked_command(self.argv)

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    minor: int
    name: str = ""
    used_bytes: int | None = None
    total_bytes: int | None = None
    clients: Mapping[int, int | None] = field(default_factory=dict)  # NVML's pids, with their bytes
    unreadable: str = ""  # why its memory proves nothing
    faults: tuple[str, ...] = ()
    fabric_pending: bool = False
    warnings: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()  # health checks that this driver or card lacks

    @property
    def used_mib(self) -> int | None:
        """Rounded up, as nvidia-smi does, so that 0 means no byte."""
        return None if self.used_bytes is None else -(-self.used_bytes // MIB)

    @property
    def may_be_idle(self) -> bool:
        """Whether its memory could be the driver's own floor, as no CUDA context is that small."""
        return (self.used_mib or 0) <= MOST_IDLE_MIB and not self.clients

    def __str__(self) -> str:
        return f"GPU {self.index}"


class Kind(Enum):
    JOB = "job"  # a live context owner
    WORKER = "worker"  # a fork of one
    LAUNCHER = "launcher"  # has started CUDA and a job, but has no context itself, as torchrun does
    ZOMBIE = "zombie"
    ORPHAN = "orphan"
    EXITING = "exiting"
    MONITOR = "monitor"


@dataclass(frozen=True)
class Holder:
    process: Process
    kind: Kind
    minors: frozenset[int]
    owner: int | None = None  # for a worker, the pid of its job

    @property
    def live(self) -> bool:
        return self.kind in (Kind.JOB, Kind.WORKER, Kind.LAUNCHER)

    def __str__(self) -> str:
        return f"{self.process.name} (pid {self.process.pid}, {self.kind.value})"


@dataclass(frozen=True)
class Observation:
    """One look at a container, or with `vmid` None at the machine itself."""

    vmid: int | None
    cards: tuple[Card, ...]  # those to judge
    processes: Mapping[int, Process]  # of the whole machine
    users: tuple[Holder, ...]  # everything with a card, on any card, monitors included
    init: int = 1
    other_cards: tuple[Card, ...] = ()  # the container's, but not chosen
    missing: tuple[str, ...] = ()  # cards that it should have and NVML cannot reach

    @property
    def from_node(self) -> bool:
        """Whether the neighbours are in sight too."""
        return self.vmid is not None

    @property
    def minors(self) -> frozenset[int]:
        return frozenset(card.minor for card in self.cards)

    @property
    def holders(self) -> list[Holder]:
        return [user for user in self.users if user.kind is not Kind.MONITOR and user.minors & self.minors]

    @property
    def monitors(self) -> list[Holder]:
        return [user for user in self.users if user.kind is Kind.MONITOR and user.minors & self.minors]

    @property
    def ours(self) -> list[Holder]:
        return [holder for holder in self.holders if holder.process.container == self.vmid]

    @property
    def foreign(self) -> list[Holder]:
        return [holder for holder in self.holders if holder.process.container != self.vmid]

    @property
    def members(self) -> list[Process]:
        return [process for process in self.processes.values() if process.container == self.vmid]

    def unheld(self) -> list[Card]:
        held = {minor for holder in self.holders for minor in holder.minors}
        return [card for card in self.cards if card.minor not in held]

    def unowned(self, tolerance_mib: int) -> list[Card]:
        """Cards with memory that no holder explains. A context that NVML lists is no idle floor."""
        return [
            card for card in self.unheld() if card.used_mib and (card.used_mib > tolerance_mib or bool(card.clients))
        ]

    def without(self, pids: set[int]) -> Observation:
        """For check mode: as it would be once these holders have gone."""
        after = replace(
            self,
            users=tuple(user for user in self.users if user.process.pid not in pids),
            processes={pid: process for pid, process in self.processes.items() if pid not in pids},
        )
        freed = {card.minor for card in after.unheld()} - {card.minor for card in self.unheld()}
        cards = tuple(replace(card, used_bytes=0, clients={}) if card.minor in freed else card for card in self.cards)
        return replace(after, cards=cards)


def ancestors(process: Process, processes: Mapping[int, Process]) -> Iterator[Process]:
    """Parent first, within the process's own container."""
    seen = {process.pid}
    parent = processes.get(process.ppid)
    # A scan is not atomic, so a reused pid can close a circle.
    while parent and parent.container == process.container and parent.pid not in seen:
        yield parent
        seen.add(parent.pid)
        parent = processes.get(parent.ppid)


def descendants(pids: set[int], processes: Mapping[int, Process]) -> list[Process]:
    """Within each one's own container."""
    children: dict[int, list[Process]] = {}
    for process in processes.values():
        if processes.get(process.ppid, process).container == process.container:
            children.setdefault(process.ppid, []).append(process)
    found: dict[int, Process] = {}
    parents = list(pids)
    while parents:
        for child in children.pop(parents.pop(), ()):
            found[child.pid] = child
            parents.append(child.pid)
    return list(found.values())
