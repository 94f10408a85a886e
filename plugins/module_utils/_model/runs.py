# SPDX-License-Identifier: GPL-3.0-or-later
"""How runs stand, and what may be ordered for them. The node and the controller both import this."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypedDict

from .errors import Problem
from .processes import Process, ProcessTable
from .row_types import RunRow

PLAINLY_RUNNING = "it is running"  # the reason of a run of which there is no more to say


class RunState(Enum):
    """How a run stands. docs/watchdog.md explains each state."""

    RUNNING = "running"
    PAUSED = "paused"
    STUCK = "stuck"
    CRASHED = "crashed"
    INTERRUPTED = "interrupted"
    FINISHED = "finished"
    ENDED = "ended"


DOWN = (RunState.STUCK, RunState.CRASHED, RunState.INTERRUPTED)  # the states that call for a retry
OVER = (RunState.FINISHED, RunState.ENDED)

# What may be wished for a run. All but the first are values of gpu_run_state.
RETRY = "retry"
STARTED = "started"
RESTARTED = "restarted"
STOPPED = "stopped"
ABSENT = "absent"
# The steps by which a wish is met. For a run on several machines, each is a module run of its own.
REACH = "reach"
CHECK = "check"
END = "end"
START = "start"
FOLLOW = "follow"
UNDO = "undo"
NOTE = "note"
ALL_STEPS = (CHECK, END, START, FOLLOW)


class Standing(NamedTuple):
    """How a run stands at one look."""

    state: RunState
    why: str
    retries_left: int = 0
    gave_up: bool = False
    is_due: bool = False  # a retry is

    @classmethod
    def of(cls, row: RunRow) -> Standing:
        return cls(RunState(row["state"]), row["why"], row["retries_left"], row["gave_up"], row["retry_due"])

    def row(self) -> RunRow:
        return {
            "state": self.state.value,
            "why": self.why,
            "retries_left": self.retries_left,
            "gave_up": self.gave_up,
            "retry_due": self.is_due,
        }


@dataclass
class RunLimits:
    """The limits that were given at a run's launch. For one that is None, the watchdog's own holds."""

    idle_after: float | None = None
    hung_after: float | None = None
    grace: float | None = None
    wait: float | None = None
    retries: int | None = None


class Offer(TypedDict):
    """What a container says before it becomes a part of a run on several machines."""

    name: str  # that it would give the run
    taken_names: list[str]
    address: str
    port: int  # a free one
    probe_port: int  # on which it answers with `token` for a while
    token: str


class RunScope(NamedTuple):
    """What every observation needs to know of a run: where its members are, and what must be masked."""

    name: str
    cgroup: str = ""
    heads: frozenset[tuple[int, int]] = frozenset()
    secrets: tuple[str, ...] = ()


class Cause(TypedDict):
    """What became of the attempt that a retry replaces."""

    state: str
    why: str
    where: str | None
    error: list[str]
    hints: list[str]
    log: str


def cause_of(row: RunRow) -> Cause:
    return {
        "state": row["state"],
        "why": row["why"],
        "where": row["where"],
        "error": row["error"],
        "hints": row["hints"],
        "log": row["log"],
    }


@dataclass
class RunFacts:
    """What the controller needs to know of a run besides its row."""

    told: str = ""
    is_a_retry: bool = False
    works: bool = False
    has_live_work: bool = False  # a retry would end processes that are more than leftovers
    created: float = 0
    ended_at: float = 0
    blames_a_peer: bool = False
    is_stalled: bool = False  # it waits for itself, and so not for another machine
    # After an order:
    problem: Problem | None = None
    superseded: bool = False  # it no longer stood as it was seen, so nothing was done
    is_loading: bool = False  # it lives, and has no card yet


@dataclass
class Order:
    """What the module gpu_run is to do with one run."""

    name: str
    wish: str = ""
    steps: Sequence[str] = ALL_STEPS
    attempt: int | None = None  # if given, the order holds only for this attempt
    created: float | None = None  # and only for the run that was launched at this time
    next_attempt: int | None = None  # the number with which all parts of a run start
    retries: int | None = None  # a new number of them
    whole: RunRow | None = None  # how the run stands, by the controller's judgement of all its parts
    follow_seconds: float | None = None  # after which the step returns, even if the run is still loading
    # For the step NOTE:
    kind: str = ""  # of the event
    tells: bool = True  # only one part of a run does
    obstacle: Problem | None = None
    # For the step REACH:
    first_part: Offer | None = None


def members_of(runs: Sequence[RunScope], processes: ProcessTable) -> dict[int, str]:
    """Return the name of each member's run, by pid.

    Members are the processes in the run's cgroup. Without one, they are its heads with their sessions and descendants.
    """
    found = {process.pid: run.name for run in runs if not run.cgroup for process in _below_heads(run, processes)}
    by_cgroup = {run.cgroup: run.name for run in runs if run.cgroup}
    for pid, process in processes.items():
        top = re.match(r".*?/gpu-run\.[^/]+", process.cgroup)
        if top and top[0] in by_cgroup:
            found[pid] = by_cgroup[top[0]]
    return found


def _below_heads(run: RunScope, processes: ProcessTable) -> list[Process]:
    if not run.heads:
        return []
    # A session outlives its leader, and until it ends, no other process can get that pid.
    leaders = {pid for pid, start in run.heads if pid not in processes or processes[pid].start == start}
    tops = [process for process in processes.values() if process.key in run.heads or process.session in leaders]
    return processes.with_descendants(tops)
