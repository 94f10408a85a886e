# SPDX-License-Identifier: GPL-3.0-or-later
"""After a job has ended: will one of its ancestors start another, and how long does it take to tell?"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from .jobs import dependants, launches_ranks, sequel_of
from .model import Kind, Observation, Process, Tree, ancestors
from .policy import Targets
from .programs import SHELLS, Service, is_interpreter, is_pause, program_of, service_of, units_of
from .scripts import Sequel

MOMENT_SECONDS = 0.5
SCRIPT_SECONDS = 2.0
DAEMON_SECONDS = 12.0  # ten is the longest of the usual restart delays
LONGEST_SECONDS = 45.0
_NEVER_AT_ONCE = (Service.INIT, Service.SYSTEMD, Service.CRON, Service.MPS)
_AT_ONCE_OR_NEVER = (Service.LOGIN, Service.PROMPT, Service.JUPYTER, Service.KERNEL, Service.SERVER)


class Move(Enum):
    WAIT = "wait"
    LEAVE = "leave"
    END = "end"  # it is only there to start the next run
    RESPAWNING = "respawning"  # it starts one, and is not ours to end


class Parent(NamedTuple):
    """An ancestor of an ended job."""

    process: Process
    endable: bool
    sequel: Sequel
    only_launches: bool  # it has a card or starts ranks, so nothing of its own is left to finish


@dataclass(frozen=True)
class Lineage:
    parents: tuple[Parent, ...]
    ended: tuple[Process, ...]
    earlier: frozenset[tuple[int, int]]  # everything that ran before the first signal
    announced: frozenset[tuple[int, int]]  # those of them that may be ended

    @classmethod
    def of(cls, seen: Observation, targets: Targets) -> Lineage:
        tree, endable = Tree(seen.processes), {launcher.pid for launcher in targets.launchers}
        ended = {each.pid for each in (*targets.owners, *targets.rest)}
        parents: dict[int, Parent] = {}
        for job in (job for job in targets.jobs if not job.named):
            for process in (*job.launchers, *ancestors(job.head, seen.processes)):
                adopted = process.is_an_init and process.pid not in endable and process.session != job.head.session
                if process.pid not in ended and process.pid not in parents and not adopted:
                    after = (
                        sequel_of(process, job, seen.processes)
                        if process.script and not service_of(process)
                        else Sequel.UNKNOWN
                    )
                    bound = bool(process.mapped) or launches_ranks(process, tree)
                    parents[process.pid] = Parent(process, process.pid in endable, after, bound)
                if service_of(process):
                    break
        holders = tuple(holder.process for job in targets.jobs for holder in job.holders)
        announced = frozenset(
            each.key for each in (*targets.owners, *targets.rest, *targets.launchers, *targets.helpers)
        )
        return cls(tuple(parents.values()), holders, frozenset(each.key for each in seen.processes.values()), announced)

    @property
    def loops(self) -> list[Process]:
        """The launchers whose scripts show that they would start another run."""
        return [parent.process for parent in self.parents if parent.endable and parent.sequel is Sequel.LOOP]

    def late(self, ending: Sequence[Process], now: Observation) -> list[Process]:
        """What goes with these by now: loader workers and compilers come and go, and a loop has begun its next run."""
        keys, pids, tree = {each.key for each in ending}, {each.pid for each in ending}, Tree(now.processes)
        apart = {each.pid for each in now.members if each.key in self.earlier and each.key not in self.announced}
        tops = [each for each in now.members if each.key in keys]
        below = {each.pid for each in tree.below(tops, lambda child, _: child.pid in apart)}
        fresh = [
            process
            for job in now.jobs
            if not job.live or job.head.pid in below | pids
            for process in job.processes
            if process.key not in self.earlier
        ]
        runs = (self.news(parent, tree) for parent in self.parents if parent.process.key in keys)
        fresh += [process for run in runs for process in run if not (service_of(process) or process.ports)]
        return [*fresh, *dependants([*tops, *fresh], tree, apart)]

    def bereft(self, seen: Observation, tree: Tree) -> list[Parent]:
        """The parents that live, and whose part of the job has gone, so that it is their turn."""
        alive = {each.key for each in seen.processes.values() if not each.dying}
        line = {parent.process.key for parent in self.parents}
        return [
            parent
            for parent in self.parents
            if parent.process.key in alive
            if not any(child.key in line and child.key in alive for child in tree.children(parent.process))
        ]

    def news(self, parent: Parent, tree: Tree) -> list[Process]:
        return tree.below([parent.process], lambda child, _: child.key in self.earlier or child.dying)

    def relaunch(self, parent: Parent, seen: Observation, tree: Tree) -> Process | None:
        """A new descendant that has taken a card, or that has the command line of what was ended."""
        holders = {user.process.pid for user in seen.users if user.kind is not Kind.MONITOR}
        commands = {each.argv for each in self.ended if each.argv}
        # Jupyter replaces a dead kernel with an idle one, which runs no cell by itself.
        return next(
            (
                each
                for each in self.news(parent, tree)
                if each.pid in holders or (each.argv in commands and service_of(each) is not Service.KERNEL)
            ),
            None,
        )

    def move(self, parent: Parent, seen: Observation, tree: Tree, waited: float, working: Collection[int]) -> Move:
        """`waited` is since its turn began, and `working` has those that have computed or moved data since."""
        again = Move.END if parent.endable else Move.RESPAWNING
        if self.relaunch(parent, seen, tree):
            return again
        news, service = self.news(parent, tree), service_of(parent.process)
        if service in _NEVER_AT_ONCE or (parent.process.is_an_init and is_pause(parent.process)):
            return Move.LEAVE
        if parent.only_launches:
            return _after(waited, SCRIPT_SECONDS, Move.END if parent.endable else Move.LEAVE)
        programs = {program_of(each.argv) for each in self.ended if service_of(each) is not Service.KERNEL}
        same = any(program_of(each.argv) in programs and program_of(each.argv).script for each in news)
        if same or parent.sequel in (Sequel.LOOP, Sequel.AGAIN):
            return _after(waited, LONGEST_SECONDS, again)
        if any(each.cuda_libraries for each in news) and service is not Service.JUPYTER:
            return _after(waited, LONGEST_SECONDS, Move.LEAVE)
        if parent.sequel in (Sequel.ONCE, Sequel.STAYS):
            importing = any(
                each.pid in working and is_interpreter(each.name) and each.name not in SHELLS for each in news
            )
            return _after(waited, DAEMON_SECONDS if importing else SCRIPT_SECONDS, Move.LEAVE)
        idle = parent.process.pid not in working and all(map(is_pause, news))
        if idle and (parent.endable or news):
            return _after(waited, LONGEST_SECONDS, Move.END if parent.endable else Move.LEAVE)
        return _after(waited, MOMENT_SECONDS if service in _AT_ONCE_OR_NEVER else DAEMON_SECONDS, Move.LEAVE)

    def strays(self, seen: Observation) -> list[Process]:
        """Copies of what was ended that have lost their parent, as when a manager stops only a wrapper."""
        commands = {each.argv for each in (*self.ended, *(p.process for p in self.parents if p.endable)) if each.argv}
        homes = {each.cgroup for each in self.ended}
        return [
            each
            for each in seen.members
            if each.key not in self.earlier and each.argv in commands and each.cgroup in homes and not each.dying
            if service_of(parent := seen.processes.get(each.ppid, each)) in _NEVER_AT_ONCE or parent.pid == seen.init
        ]


def _after(waited: float, seconds: float, move: Move) -> Move:
    return move if waited >= seconds else Move.WAIT


def launcher_name(process: Process, processes: Mapping[int, Process]) -> str:
    parent = next(ancestors(process, processes), None)
    units = [unit for unit in units_of(process) if unit.endswith(".service")]
    if units and (parent is None or parent.name == "systemd"):
        return f"the systemd unit {units[-1]}"
    return f"{parent}: {parent.command}" if parent else "a command from outside the container"
