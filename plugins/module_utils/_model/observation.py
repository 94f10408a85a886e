# SPDX-License-Identifier: GPL-3.0-or-later
"""What an observation consists of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from .text import masked_command

MIB = 1 << 20
TICKS_PER_SECOND = 100  # in /proc, on every architecture that has CUDA
NVIDIA_MAJOR = 195
MOST_IDLE_MIB = 256  # half of the smallest CUDA context, which must never pass for an idle floor
FIRST_CONTROL_MINOR = 254  # 254 is nvidia-modeset and 255 nvidiactl; cards lie below
CONTROL_MINOR = 255
_OVERHEAD_MIB = 16  # that a card uses for each context, beyond what NVML charges to the process


def is_terminal(path: str) -> bool:
    return path.startswith(("/dev/pts/", "/dev/tty"))


class Rank(NamedTuple):
    """A process's place in a distributed run, from its environment."""

    number: int
    of: int
    run: str  # equal for the ranks of one run
    launched: bool  # by torchrun or an MPI launcher, rather than by hand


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
    session: int = 0
    ignores_term: bool = False
    catches_term: bool = False
    opened: frozenset[int] = frozenset()
    mapped: frozenset[int] = frozenset()
    cuda_thread: bool = False
    maps_uvm: bool = False  # the sign of a context where NVML names no pid that we can use
    draws: bool = False  # has a terminal library and follows the window's size, as editors and prompts do
    python: bool = False
    torch: bool = False
    cuda_libraries: bool = False  # of a framework; a monitor loads none of them
    visible: frozenset[str] = frozenset()  # the cards to which its environment confines CUDA, if by UUID
    bare_control: bool = False  # has nvidiactl open, and neither a card nor NVML
    streams: tuple[str, str, str] = ("", "", "")  # what its stdin, stdout and stderr lead to
    pipes: tuple[str, ...] = ()  # besides those
    sockets: frozenset[str] = frozenset()
    unreadable: bool = False
    # Read only for holders and their relatives:
    uid: int | None = None  # the container's
    inner_pids: tuple[int, ...] = ()  # in the container, then in each namespace below it
    ports: frozenset[str] = frozenset()  # its sockets that listen on the network
    listens_locally: bool = False
    rank: Rank | None = None
    frozen: bool = False
    script: str = field(default="", repr=False)  # what a shell is running
    notebook: str = ""  # the path of a Jupyter kernel's
    secrets: tuple[str, ...] = field(default=(), repr=False)  # that our launches have put into its container

    @property
    def key(self) -> tuple[int, int]:
        """Tells this process from a later one with the same pid."""
        return self.pid, self.start

    @property
    def is_an_init(self) -> bool:
        """Of the container or of one inside it. The kernel drops each signal that it has no handler for."""
        return self.inner_pids[-1:] == (1,)

    @property
    def command(self) -> str:
        return masked_command(self.argv, self.secrets)

    @property
    def at_a_terminal(self) -> bool:
        return is_terminal(self.streams[0])

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


class ProcessTable(dict[int, Process]):
    """Processes by pid, and who started whom within each container. It is not changed once it is made."""

    def ancestors(self, process: Process) -> Iterator[Process]:
        """Yield its parent first."""
        seen = {process.pid}
        parent = self.get(process.ppid)
        # A scan is not atomic, so a reused pid can close a circle.
        while parent and parent.container == process.container and parent.pid not in seen:
            yield parent
            seen.add(parent.pid)
            parent = self.get(parent.ppid)

    def parent(self, process: Process) -> Process | None:
        return next(self.ancestors(process), None)

    def children(self, process: Process) -> list[Process]:
        return self._children.get(process.pid, [])

    def below(
        self, tops: Iterable[Process], stop_at: Callable[[Process, Process], bool] = lambda *_: False
    ) -> list[Process]:
        """Return their descendants, less each branch for which `stop_at(child, parent)` holds."""
        found: dict[int, Process] = {}
        parents = list(tops)
        while parents:
            parent = parents.pop()
            for child in self.children(parent):
                if child.pid not in found and not stop_at(child, parent):
                    found[child.pid] = child
                    parents.append(child)
        return list(found.values())

    def with_descendants(self, tops: Iterable[Process]) -> list[Process]:
        tops = list(tops)
        return list({each.pid: each for each in (*tops, *self.below(tops))}.values())

    @cached_property
    def _children(self) -> dict[int, list[Process]]:
        found: dict[int, list[Process]] = {}
        for process in self.values():
            if self.get(process.ppid, process).container == process.container:
                found.setdefault(process.ppid, []).append(process)
        return found


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    minor: int
    name: str = ""
    used_bytes: int | None = None
    total_bytes: int | None = None
    reserved_bytes: int = 0  # by the driver, for itself
    clients: Mapping[int, int | None] = field(default_factory=dict)  # NVML's pids, with their bytes
    mps_clients: frozenset[int] = frozenset()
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


class ClaimOwner(NamedTuple):
    """Who holds a claim. One run gives all its containers the same name, so the name alone is not enough."""

    name: str
    vmid: int | None


class Claim(NamedTuple):
    """A card that is held for a launch. Times are seconds since the boot."""

    owner: ClaimOwner
    until: float
    settled: float | None  # when its gate passed
    known: list[int]  # the kept jobs that had the card already

    def seconds_left(self, now: float) -> int:
        return round(self.until - now)


class Kind(Enum):
    JOB = "job"  # a live context owner
    WORKER = "worker"  # a fork of one
    LAUNCHER = "launcher"  # has started CUDA and a job, but has no context itself, as torchrun does
    ZOMBIE = "zombie"
    ORPHAN = "orphan"  # a fork or a spawned worker whose job is dead
    EXITING = "exiting"
    MPS_SERVER = "mps_server"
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


class State(Enum):
    WORKING = "working"
    IDLE = "idle"
    STALLED = "stalled"
    HUNG = "hung"
    UNKNOWN = "unknown"


class Condition(NamedTuple):
    state: State
    quiet_seconds: int  # for which it is proven not to have moved
    why: str

    @property
    def is_stuck(self) -> bool:
        return self.state in (State.STALLED, State.HUNG)


class Findings(NamedTuple):
    """What a closer look at a job has shown. A leftover has only stacks."""

    condition: Condition | None = None
    stacks: tuple[dict[str, Any], ...] = ()
    signs: dict[str, Any] | None = None


@dataclass(frozen=True)
class Job:
    """A run as its owner thinks of it, or what a dead one left."""

    head: Process  # whose command names it
    holders: tuple[Holder, ...]
    workers: tuple[Process, ...] = ()  # its holders' descendants that hold no card
    launchers: tuple[Process, ...] = ()  # the ancestors that exist only for it, innermost first
    shared: tuple[Process, ...] = ()  # those that exist only for it and for other jobs
    manager: Process | None = None
    has_init: bool = False  # the container stops when it ends
    named: bool = False  # the caller wants it left
    findings: Findings = field(default_factory=Findings, compare=False)

    @property
    def condition(self) -> Condition:
        return self.findings.condition or Condition(State.UNKNOWN, 0, "it has not been watched")

    @property
    def is_hung(self) -> bool:
        return self.condition.state is State.HUNG

    @property
    def key(self) -> frozenset[tuple[int, int]]:
        """Stays the same for as long as its owners do."""
        return frozenset(each.key for each in self.owners or [self.first])

    @property
    def owners(self) -> list[Process]:
        return [holder.process for holder in self.holders if holder.kind is Kind.JOB]

    @property
    def live(self) -> bool:
        return bool(self.owners)

    @property
    def first(self) -> Process:
        """The holder that stands for it."""
        return next(iter(self.owners), None) or min(self.holders, key=lambda holder: holder.live).process

    @property
    def kept(self) -> bool:
        return self.named and self.live

    @property
    def minors(self) -> frozenset[int]:
        return frozenset(minor for holder in self.holders for minor in holder.minors)

    @property
    def processes(self) -> list[Process]:
        every = (*self.launchers, *(holder.process for holder in self.holders), *self.workers)
        return list({process.pid: process for process in every}.values())

    def __str__(self) -> str:
        return str(self.head)


@dataclass(frozen=True)
class Observation:
    """One look at a container, or with `vmid` None at the machine itself."""

    vmid: int | None
    cards: tuple[Card, ...]  # those to judge
    processes: ProcessTable  # of the whole machine
    users: tuple[Holder, ...]  # everything with a card, on any card, monitors included
    init: int = 1
    other_cards: tuple[Card, ...] = ()  # the container's, but not chosen
    missing: tuple[str, ...] = ()  # cards that it should have and NVML cannot reach
    jobs: tuple[Job, ...] = ()  # the container's, on any of its cards
    kept_places: frozenset[int | None] = frozenset()  # the containers, or the node, with which it may share a card
    user_names: Mapping[int, str] = field(default_factory=dict)
    now: int = 0  # clock ticks since boot
    read_at: float = 0  # just before the cards were read, in seconds since the boot
    claims: Mapping[str, Claim] = field(default_factory=dict)  # those that stand, by UUID
    tolerance_mib: int = 0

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

    @cached_property
    def kept(self) -> list[Holder]:
        """The holders that the caller has excused, with the MPS server that they work through."""
        pids = {holder.process.pid for job in self.jobs if job.kept for holder in job.holders}
        pids |= {user.process.pid for user in self.users if user.process.container in self.kept_places - {self.vmid}}
        served = {card.minor for card in self.cards if card.mps_clients & pids}
        return [
            holder
            for holder in self.holders
            if holder.process.pid in pids or (holder.kind is Kind.MPS_SERVER and holder.minors & served)
        ]

    @cached_property
    def in_the_way(self) -> list[Holder]:
        kept = {holder.process.pid for holder in self.kept}
        return [holder for holder in self.holders if holder.process.pid not in kept]

    @property
    def ours(self) -> list[Holder]:
        return [holder for holder in self.in_the_way if holder.process.container == self.vmid]

    @property
    def foreign(self) -> list[Holder]:
        return [holder for holder in self.in_the_way if holder.process.container != self.vmid]

    @property
    def members(self) -> list[Process]:
        return [process for process in self.processes.values() if process.container == self.vmid]

    def cards_of(self, job: Job) -> list[Card]:
        """Where it has its contexts. Failing that, all the cards that CUDA has touched."""
        pids = {holder.process.pid for holder in job.holders}
        cards = sorted((*self.cards, *self.other_cards), key=lambda card: card.index)
        listed = [card for card in cards if pids & card.clients.keys()]
        return listed or [card for card in cards if card.minor in job.minors]

    def kept_on(self, card: Card) -> list[int]:
        return [holder.process.pid for holder in self.kept if card.minor in holder.minors]

    def unheld(self) -> list[Card]:
        """Cards with no holder but kept ones."""
        held = {minor for holder in self.in_the_way for minor in holder.minors}
        return [card for card in self.cards if card.minor not in held]

    def unexplained_mib(self, card: Card) -> int:
        """Its memory, less what NVML's figures for the kept holders account for."""
        kept = self.kept_on(card)
        charged = sum(card.clients.get(pid) or 0 for pid in kept) // MIB
        return max(0, (card.used_mib or 0) - charged - min(_OVERHEAD_MIB * len(kept), MOST_IDLE_MIB))

    def unowned(self, tolerance_mib: int) -> list[Card]:
        """Cards with memory that no holder explains. A context that NVML lists is no idle floor."""
        return [
            card
            for card in self.unheld()
            if self.unexplained_mib(card) > tolerance_mib
            or (card.used_mib and card.clients.keys() - self.kept_on(card))
        ]

    def on(self, minors: set[int]) -> Observation:
        """With only these cards to judge."""
        every = sorted((*self.cards, *self.other_cards), key=lambda card: card.index)
        chosen, others = (tuple(card for card in every if (card.minor in minors) is side) for side in (True, False))
        return replace(self, cards=chosen, other_cards=others, missing=())

    def without(self, pids: set[int]) -> Observation:
        """For check mode: as it would be once these processes have gone."""
        after = replace(
            self,
            users=tuple(user for user in self.users if user.process.pid not in pids),
            processes=ProcessTable({pid: process for pid, process in self.processes.items() if pid not in pids}),
            jobs=tuple(job for job in self.jobs if job.holders[0].process.pid not in pids),
        )

        def emptied(card: Card) -> Card:
            clients = {pid: card.clients[pid] for pid in after.kept_on(card) if pid in card.clients}
            return replace(card, used_bytes=sum(filter(None, clients.values())), clients=clients)

        freed = {card.minor for card in after.unheld()} - {card.minor for card in self.unheld()}
        return replace(after, cards=tuple(emptied(card) if card.minor in freed else card for card in self.cards))
