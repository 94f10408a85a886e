# SPDX-License-Identifier: GPL-3.0-or-later
"""Sorting a run's members into the groups whose work is measured: jobs, programs without a card, and chores."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from .._jobs.grouping import launches_ranks
from .._linux import activity
from .._model.jobs import Holder, Job, Kind, State
from .._model.observation import Observation
from .._model.processes import TICKS_PER_SECOND, Process, has_ranks_elsewhere
from .._model.programs import is_passive, service_of
from .standing import Activity

_YOUNG_TICKS = TICKS_PER_SECOND
_PYTHON_EXITS = re.compile(r"/threading\.py:\d+ in _shutdown$|/multiprocessing/util\.py:\d+ in _exit_function$")


class Groups(NamedTuple):
    """One run's members. The groups without a card have the form of jobs, so that they are measured as jobs are."""

    members: Sequence[Process] = ()
    jobs: Sequence[Job] = ()
    programs: Sequence[Job] = ()
    chores: Job | None = None

    @property
    def cardless(self) -> list[Job]:
        return [*self.programs, *filter(None, [self.chores])]


def groups_of(name: str, members: Sequence[Process], seen: Observation) -> Groups:
    jobs = [job for job in seen.jobs if job.first.run == name]
    in_jobs = {process.pid for job in jobs for process in seen.processes.with_descendants(_own_processes(job))}
    rest = [process for process in members if process.pid not in in_jobs and not process.dying]
    programs = _programs(rest, seen, has_a_job=any(job.live for job in jobs))
    in_programs = {process.pid for program in programs for process in program.processes}
    chores = [process for process in rest if process.pid not in in_programs]
    return Groups(members, jobs, programs, _chores(chores, are_alone=not (programs or jobs)))


def _programs(processes: Sequence[Process], seen: Observation, *, has_a_job: bool) -> list[Job]:
    """Return a group for each outermost program that may be a trainer, with all that it has started."""
    table = seen.processes
    own = {process.pid for process in processes}
    leads = {process.pid for process in _leads(processes, seen, has_a_job=has_a_job)}
    tops = [pid for pid in sorted(leads) if leads.isdisjoint(parent.pid for parent in table.ancestors(table[pid]))]
    families = ([process for process in table.with_descendants([table[pid]]) if process.pid in own] for pid in tops)
    return [_as_a_job([process for process in kin if process.pid in leads], kin) for kin in families]


def _chores(processes: Sequence[Process], *, are_alone: bool) -> Job | None:
    """Return the monitors, loggers and shells as one group. Beside a trainer, a waiting shell is not measured."""
    if not processes or (all(map(is_passive, processes)) and not are_alone):
        return None
    return _as_a_job([min(processes, key=lambda process: (process.start, process.pid))], processes)


def _own_processes(job: Job) -> list[Process]:
    """Return the job's processes. The launchers of a dead job are none of its own, as they may go on."""
    return job.processes if job.live else [holder.process for holder in job.holders]


def _leads(processes: Sequence[Process], seen: Observation, *, has_a_job: bool) -> list[Process]:
    """Return the programs that may be trainers without a card. Whatever their main threads do counts as work."""
    programs = [process for process in processes if _does_its_own_work(process, seen)]
    with_cuda = [process for process in programs if process.cuda_libraries]
    if with_cuda or has_a_job:
        return with_cuda
    monitors = {holder.process.pid for holder in seen.all_holders if holder.kind is Kind.MONITOR}
    # A command that a loop has just started would make another group at each look.
    return [process for process in programs if seen.now - process.start > _YOUNG_TICKS and process.pid not in monitors]


def _does_its_own_work(process: Process, seen: Observation) -> bool:
    """Tell whether the process is more than a shell, a known service, a monitor or a launcher of ranks."""
    is_known = is_passive(process) or service_of(process) or process.name == "nvidia-smi"
    return not (is_known or launches_ranks(process, seen.processes))


def _as_a_job(leads: Sequence[Process], kin: Sequence[Process]) -> Job:
    holders = tuple(Holder(lead, Kind.JOB, frozenset()) for lead in leads)
    return Job(leads[0], holders, tuple(process for process in kin if process not in leads))


def activities_of(groups: Groups) -> list[Activity]:
    """Return what each group does, once it has its findings. What a dead job has left is no activity."""
    found = [_activity(job) for job in (*groups.jobs, *groups.programs) if job.live]
    if any(job.first.leader_dead for job in groups.jobs if not job.live):
        found.append(Activity(has_card=True, is_zombie=True))
    if groups.chores:
        found.append(_activity(groups.chores)._replace(is_chores=True, is_stopped=False))
    return found


def _activity(job: Job) -> Activity:
    findings = job.findings
    condition = job.condition
    return Activity(
        has_card=not job.cardless,
        # A thread that only spins looks like work at one look, and is known for what it is after two.
        works=condition.state is State.WORKING and not findings.unused_seconds,
        is_stopped=any(map(activity.is_stopped, job.processes)),
        stalled_seconds=condition.quiet_seconds if condition.is_stuck else None,
        unused_seconds=findings.unused_seconds,
        serves=findings.serves,
        is_exiting=_is_exiting(job),
        has_ranks_elsewhere=findings.has_ranks_elsewhere or has_ranks_elsewhere(job.processes),
    )


def _is_exiting(job: Job) -> bool:
    """Tell whether the main thread of each of the job's trainers waits in Python's shutdown."""
    owners = {(owner.inner_pids or (owner.pid,))[0] for owner in job.owners}
    exiting = (
        stack for stack in job.findings.stacks if stack["main"] and any(map(_PYTHON_EXITS.search, stack["frames"]))
    )
    return owners <= {pid for stack in exiting for pid in stack["pids"]}
