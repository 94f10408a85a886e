# SPDX-License-Identifier: GPL-3.0-or-later
"""From the jobs that may be ended to the processes that get signals, in their order."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._model.jobs import Job, Kind
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import is_our_wrapper, is_passive, is_shell, service_of
from .grouping import dependants, launches_ranks
from .keeping import Keeping
from .policy import Policy, importing_to_end, jobs_to_end

_NOT_WITH_THE_REST = (Kind.JOB, Kind.LAUNCHER, Kind.MPS_SERVER)


class Recipients(NamedTuple):
    """All that a release may signal, in its order."""

    jobs: list[Job]
    owners: list[Process]  # first and alone, so that they can save
    rest: list[Process]
    launchers: list[Process]  # signalled last, and only if they would start another run
    helpers: list[Process]  # the descendants that end with those launchers
    # The runs that are ended whole, and their further members:
    runs: frozenset[str] = frozenset()
    starters: Sequence[Process] = ()  # frozen before the first signal, so that they start nothing new
    companions: Sequence[Process] = ()

    @property
    def processes(self) -> list[Process]:
        return [*self.owners, *self.rest, *self.launchers, *self.helpers, *self.starters, *self.companions]


def recipients(seen: Observation, policy: Policy) -> Recipients:
    """Return the processes that a release may signal, sorted by their part in the jobs that may be ended."""
    # Only a restart can end the container's init.
    jobs = [job for job in jobs_to_end(seen, policy) if not job.has_init]
    owners = [owner for job in jobs for owner in job.owners]
    in_jobs = {process.pid for job in seen.jobs for process in job.processes}
    importing = importing_to_end(seen, policy)
    rest = {
        process.pid: process
        for process in (*_besides_owners(jobs), *importing, *dependants(importing, seen.processes, in_jobs))
    }
    runs = whole_runs(seen, policy)
    members = members_to_end(seen, runs)
    starters = _starters(members, seen)
    launchers = _launchers_to_end(jobs, seen, policy)
    for pid in _left_to_their_runs(seen, runs, starters):
        launchers.pop(pid, None)
    helpers = dependants(launchers.values(), seen.processes, in_jobs | set(launchers))
    in_order = Recipients(jobs, owners, list(rest.values()), list(launchers.values()), helpers, runs, starters)
    listed = {process.pid for process in in_order.processes}
    return in_order._replace(companions=[process for process in members if process.pid not in listed])


def _left_to_their_runs(seen: Observation, runs: Collection[str], starters: Sequence[Process]) -> set[int]:
    """Return the pids of these runs' starters and of our own shells above them. They do not count as launchers."""
    members = (process for process in seen.members if process.run in runs)
    return {process.pid for process in members if process in starters or is_our_wrapper(process)}


def members_to_end(seen: Observation, runs: Collection[str]) -> list[Process]:
    """Return the members of these runs, except our own shell above each run, which exits by itself."""
    return [process for process in seen.members if process.run in runs and not _is_keeper(process, seen)]


def _is_keeper(process: Process, seen: Observation) -> bool:
    parent = seen.processes.parent(process)
    return is_our_wrapper(process) and process.session == process.pid and not (parent and parent.run)


def whole_runs(seen: Observation, policy: Policy) -> frozenset[str]:
    """Return the names of the runs that are ended with all their members.

    A run is ended whole if it loses all its live jobs, or if it is about to take the chosen cards and has no job yet.
    """
    if policy.ends_run:
        return frozenset({policy.ends_run})
    ending = [job for job in jobs_to_end(seen, policy) if job.live]
    staying = {job.first.run for job in seen.jobs if job.live and job not in ending}
    names = ({job.first.run for job in ending} | _runs_with_a_claim(seen) | {policy.replaces_run}) - staying - {""}
    return frozenset(name for name in names if _may_end_whole(name, seen, policy))


def _runs_with_a_claim(seen: Observation) -> set[str]:
    """Return the names of the container's runs that have a claim on one of the chosen cards."""
    claims = (seen.claims.get(card.uuid) for card in seen.cards)
    return {claim.run.name for claim in claims if claim and claim.run and claim.owner.vmid == seen.vmid}


def _may_end_whole(name: str, seen: Observation, policy: Policy) -> bool:
    """Tell whether the policy lets us end the members of the named run that are in none of its live jobs."""
    members = members_to_end(seen, [name])
    jobs = [job for job in seen.jobs if job.live and job.first.run == name]
    if any(map(is_managed_in_its_run, jobs)):
        return False
    in_jobs = {process.pid for job in jobs for process in job.processes}
    others = [process for process in members if process.pid not in in_jobs and not (jobs and is_passive(process))]
    if not others:
        return bool(jobs)
    return all(map(policy.may_end, others)) and not _is_excused(others, seen, policy.keeping)


def is_managed_in_its_run(job: Job) -> bool:
    """Tell whether the job's run is a service with other work, as a Jupyter is to its kernel."""
    return job.manager is not None and job.manager.run == job.first.run and service_of(job.manager) is not None


def _is_excused(processes: Sequence[Process], seen: Observation, keeping: Keeping) -> bool:
    """Tell whether `keep` names any of the processes, or `only` names none of them."""
    kept = any(replace(keeping, only=()).excuses(process, seen.processes) for process in processes)
    return kept or all(keeping.excuses(process, seen.processes) for process in processes)


def _starters(members: Sequence[Process], seen: Observation) -> list[Process]:
    """Return the shells and scripts around the trainers. What a trainer has started may be helping it to save."""
    table = seen.processes
    holders = {holder.process.pid for holder in seen.all_holders if holder.kind is not Kind.MONITOR}
    trainers = [
        process
        for process in members
        if process.pid in holders or process.cuda_libraries or launches_ranks(process, table)
    ]
    apart = {process.pid for process in table.with_descendants(trainers)}
    return [
        process for process in members if process.pid not in apart and (is_shell(process) or table.children(process))
    ]


def _besides_owners(jobs: Sequence[Job]) -> list[Process]:
    holders = [holder.process for job in jobs for holder in job.holders if holder.kind not in _NOT_WITH_THE_REST]
    return [*holders, *(worker for job in jobs for worker in job.workers)]


def _launchers_to_end(jobs: Sequence[Job], seen: Observation, policy: Policy) -> dict[int, Process]:
    """Return the launchers that no staying job needs, by pid.

    The launcher of a leftover is ended only where a live job could be.
    """
    ending_heads = {job.head.pid for job in jobs if not job.named}
    needed = {
        process.pid
        for job in seen.jobs
        if job.head.pid not in ending_heads
        for process in (*job.launchers, *job.shared)
    }
    return {
        process.pid: process
        for job in jobs
        for process in (*job.launchers, *job.shared)
        if process.pid not in needed and (job.live or policy.may_end(process))
    }
