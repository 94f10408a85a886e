# SPDX-License-Identifier: GPL-3.0-or-later
"""Jobs, the processes through which they hold cards, and their states."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from .processes import Process
from .row_types import StackRow


class Kind(Enum):
    """In what way a process has a card."""

    JOB = "job"  # a live context owner
    WORKER = "worker"  # a fork of a context owner
    LAUNCHER = "launcher"  # has started CUDA and a job, but has no context itself, as torchrun does
    ZOMBIE = "zombie"
    ORPHAN = "orphan"  # a fork or a spawned worker whose job is dead
    EXITING = "exiting"
    MPS_SERVER = "mps_server"
    MONITOR = "monitor"


@dataclass(frozen=True)
class Holder:
    """A process that has some cards."""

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
    """What one look shows a live job to be doing. docs/hangs.md explains each."""

    WORKING = "working"
    IDLE = "idle"
    STALLED = "stalled"
    HUNG = "hung"
    UNKNOWN = "unknown"


class Condition(NamedTuple):
    """A job's state, with its proof in words."""

    state: State
    quiet_seconds: int  # for which it is proven not to have moved
    why: str

    @property
    def is_stuck(self) -> bool:
        return self.state in (State.STALLED, State.HUNG)


class Findings(NamedTuple):
    """What a closer look at a job has shown. A leftover has only stacks."""

    condition: Condition | None = None
    stacks: tuple[StackRow, ...] = ()
    signs: dict[str, Any] | None = None
    card_idle_seconds: int | None = None  # since it last sent its cards any work
    idles: bool = False  # card_idle_seconds has reached idle_after
    unused_seconds: int | None = None
    unproven: str = ""  # why card_idle_seconds or unused_seconds is missing
    untimed_waits: tuple[int, ...] = ()  # where each main thread waits, if all do so with no time limit
    has_kernel: bool = False
    serves: bool = False  # a main thread waits for clients, or sleeps while another thread does
    has_ranks_elsewhere: bool = False
    missing_ranks: tuple[int, ...] = ()  # for which its collective waits, by NCCL's word
    is_out_of_reach: bool = False  # it waits on ports that only the process that started it could know


@dataclass(frozen=True)
class Job:
    """The processes that a user thinks of as one job, or what a dead job has left."""

    head: Process  # the process whose command names the job
    holders: tuple[Holder, ...]
    workers: tuple[Process, ...] = ()  # its holders' descendants that hold no card
    launchers: tuple[Process, ...] = ()  # the ancestors that exist only for it, innermost first
    shared: tuple[Process, ...] = ()  # the ancestors that exist only for this job and other jobs
    manager: Process | None = None
    has_init: bool = False  # the container stops when it ends
    named: bool = False  # the caller's `keep` or `only` spares it
    abandoned: bool = False  # what started it, and was meant to stay with it, has died
    findings: Findings = field(default_factory=Findings, compare=False)

    @property
    def condition(self) -> Condition:
        return self.findings.condition or Condition(State.UNKNOWN, 0, "its threads have not been looked at")

    @property
    def is_hung(self) -> bool:
        return self.condition.state is State.HUNG

    def is_unused_for(self, seconds: float) -> bool:
        return self.findings.unused_seconds is not None and self.findings.unused_seconds >= seconds

    @property
    def key(self) -> frozenset[tuple[int, int]]:
        """Return the job's identity, which stays the same for as long as its context owners do."""
        return frozenset(process.key for process in self.owners or [self.first])

    @property
    def owners(self) -> list[Process]:
        return [holder.process for holder in self.holders if holder.kind is Kind.JOB]

    @property
    def live(self) -> bool:
        return bool(self.owners)

    @property
    def first(self) -> Process:
        """Return the holder that stands for the job."""
        return next(iter(self.owners), None) or min(self.holders, key=lambda holder: holder.live).process

    @property
    def kept(self) -> bool:
        return self.named and self.live

    @property
    def minors(self) -> frozenset[int]:
        return frozenset(minor for holder in self.holders for minor in holder.minors)

    @property
    def cardless(self) -> bool:
        """Tell whether the job has no card, as a run's helpers have none. It then has only its listed processes."""
        return not self.minors

    @property
    def processes(self) -> list[Process]:
        every = (*self.launchers, *(holder.process for holder in self.holders), *self.workers)
        return list({process.pid: process for process in every}.values())

    def __str__(self) -> str:
        return str(self.head)
