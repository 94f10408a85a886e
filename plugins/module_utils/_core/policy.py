# SPDX-License-Identifier: GPL-3.0-or-later
"""What the caller allows, and which processes that lets us end."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from .launchers import is_service
from .model import Holder, Kind, Observation, Process, ancestors, descendants


@dataclass(frozen=True)
class Policy:
    live_jobs: str = "end"
    restart: str = "if_needed"
    tolerance_mib: int = 4
    spare_after: int | None = None  # clock ticks since boot
    end_pattern: re.Pattern[str] | None = None

    def may_end(self, process: Process) -> bool:
        """Whether a live process may be ended, going by its age."""
        return self.live_jobs == "end" and (self.spare_after is None or process.start <= self.spare_after)


def doomed(seen: Observation, policy: Policy) -> list[Holder]:
    """Our holders that we may end: leftovers always, live ones if the caller says so."""
    kept = {holder.process.pid for holder in spared(seen, policy)}
    return [holder for holder in seen.ours if holder.process.pid not in kept]


def spared(seen: Observation, policy: Policy) -> list[Holder]:
    """Our live holders that must stay, on any card of the container."""
    chosen = {pid for card in seen.cards for pid in card.clients}
    # CUDA touches every card that it can see, so where a job works is told by its contexts.
    elsewhere = {pid for card in seen.other_cards for pid in card.clients} - chosen
    live = [user for user in seen.users if user.live and user.process.container == seen.vmid]
    jobs = [
        job.process
        for job in live
        if job.kind is not Kind.WORKER
        and (not policy.may_end(job.process) or not job.minors & seen.minors or job.process.pid in elsewhere)
    ]
    kept = {job.pid for job in jobs} | {parent.pid for job in jobs for parent in ancestors(job, seen.processes)}
    return [holder for holder in live if holder.process.pid in kept or holder.owner in kept]


def protected(seen: Observation, policy: Policy) -> set[int]:
    """Pids that no signal may reach: spared jobs, services, and the ancestors of both."""
    kept = [holder.process for holder in spared(seen, policy)]
    kept += [process for process in seen.members if is_service(process)]
    above = {parent.pid for process in kept for parent in ancestors(process, seen.processes)}
    return {seen.init} | {process.pid for process in kept} | above


def starting(seen: Observation) -> list[Process]:
    """Torch processes outside any job that hold no card yet: they may be importing or loading data."""
    holders = [user.process for user in seen.users if user.kind is not Kind.MONITOR]
    pids = {process.pid for process in holders}
    related = pids | {child.pid for child in descendants(pids, seen.processes)}
    related |= {parent.pid for process in holders for parent in ancestors(process, seen.processes)}
    return [process for process in seen.members if process.torch and not process.dying and process.pid not in related]


def doomed_starting(seen: Observation, policy: Policy) -> list[Process]:
    pattern = policy.end_pattern
    if pattern is None:
        return []
    safe = protected(seen, policy)
    return [
        process
        for process in starting(seen)
        if process.pid not in safe and policy.may_end(process) and pattern.search(" ".join(process.argv))
    ]


class Victims(NamedTuple):
    """In the order in which they are signalled."""

    owners: list[Process]  # first and alone, so that they can save
    rest: list[Process]
    launchers: list[Process]  # last, and only if they stay: they would pass the signal on to the loader workers


def victims(seen: Observation, policy: Policy) -> Victims:
    # Only a restart can end the container's init.
    ending = [holder for holder in doomed(seen, policy) if holder.process.pid != seen.init]
    owners = [holder.process for holder in ending if holder.kind is Kind.JOB]
    launchers = [holder.process for holder in ending if holder.kind is Kind.LAUNCHER]
    rest = [holder.process for holder in ending if holder.kind not in (Kind.JOB, Kind.LAUNCHER)]
    rest += doomed_starting(seen, policy)
    # A job's spawned loaders and compile workers hold no card, but are part of it and keep its cache busy.
    spare = protected(seen, policy) | {user.process.pid for user in seen.users if user.kind is not Kind.MONITOR}
    spare |= {parent.pid for owner in owners for parent in ancestors(owner, seen.processes)}
    below = descendants({process.pid for process in (*owners, *rest)}, seen.processes)
    return Victims(owners, rest + [each for each in below if each.torch and each.pid not in spare], launchers)
