# SPDX-License-Identifier: GPL-3.0-or-later
"""After a job has ended: will one of its ancestors start another run, and how long does it take to tell?"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from .._jobs.grouping import after_job_in, dependants, launches_ranks
from .._jobs.recipients import Recipients
from .._jobs.scripts import AfterJob, asks_its_user
from .._model.jobs import Job, Kind
from .._model.observation import Observation
from .._model.processes import Process, ProcessTable
from .._model.programs import SHELLS, Service, is_interpreter, is_pause, program_of, service_of

MOMENT_SECONDS = 0.5
SCRIPT_SECONDS = 2.0
DAEMON_SECONDS = 12.0  # ten is the longest of the usual restart delays
LONGEST_SECONDS = 45.0
_NEVER_AT_ONCE = (Service.INIT, Service.SYSTEMD, Service.CRON, Service.MPS)
_AT_ONCE_OR_NEVER = (Service.LOGIN, Service.PROMPT, Service.JUPYTER, Service.KERNEL, Service.SERVER)


class Move(Enum):
    """What to do about an ancestor."""

    WAIT = "wait"
    LEAVE = "leave"
    END = "end"  # the ancestor is only there to start the next run
    RESPAWNING = "respawning"  # the ancestor starts another run, and is not ours to end


class Parent(NamedTuple):
    """An ancestor of an ended job, or a process that is queued behind it."""

    process: Process
    endable: bool = False
    after_job: AfterJob = AfterJob.UNKNOWN
    starts_ranks: bool = False
    queued: bool = False
    runs_a_staying_job: bool = False

    @property
    def if_it_relaunches(self) -> Move:
        return Move.END if self.endable else Move.RESPAWNING

    @property
    def if_it_lingers(self) -> Move:
        return Move.END if self.endable else Move.LEAVE


class Behaviour(NamedTuple):
    """What a parent has been seen to do since its child exited."""

    seconds: float
    working: Collection[int] = ()  # the pids that have computed or moved data
    reads_terminal: bool = False


@dataclass(frozen=True)
class Ancestry:
    """The ancestors of the jobs that one round of signals ends, as they were before those signals."""

    parents: tuple[Parent, ...]
    ended: tuple[Process, ...]
    earlier: frozenset[tuple[int, int]]  # the keys of all processes that ran before the first signal
    announced: frozenset[tuple[int, int]]  # the keys of the processes that this round may end

    @classmethod
    def of(cls, seen: Observation, recipients: Recipients) -> Ancestry:
        endable = {launcher.pid for launcher in recipients.launchers}
        ended = {process.pid for process in (*recipients.owners, *recipients.rest)}
        above_staying = _above_staying_jobs(seen, recipients)
        parents: dict[int, Parent] = {}
        for job in recipients.jobs:
            for parent in _parents_of(job, seen, endable):
                pid = parent.process.pid
                if job.first.run not in recipients.runs or pid in endable:  # the rest of a whole run is frozen
                    parents.setdefault(pid, parent._replace(runs_a_staying_job=pid in above_staying))
        return cls(
            parents=tuple(parent for pid, parent in parents.items() if pid not in ended),
            ended=tuple(holder.process for job in recipients.jobs for holder in job.holders),
            earlier=frozenset(process.key for process in seen.processes.values()),
            announced=frozenset(process.key for process in recipients.processes),
        )

    @property
    def loops(self) -> list[Process]:
        """Return the launchers whose scripts show that they would start another run."""
        return [parent.process for parent in self.parents if parent.endable and parent.after_job is AfterJob.LOOP]

    def dependants_by_now(self, ending: Sequence[Process], now: Observation) -> list[Process]:
        """Return the processes that must end with the `ending` ones, as of the observation `now`.

        They differ from those at the first signal: workers and compilers come and go, and a loop begins its next run.
        """
        ending_keys = {process.key for process in ending}
        unannounced = self.earlier - self.announced
        apart = {process.pid for process in now.members if process.key in unannounced}
        tops = [process for process in now.members if process.key in ending_keys]
        below = now.processes.below(tops, lambda child, _: child.pid in apart)
        ending_pids = {process.pid for process in (*ending, *below)}
        fresh = [*self._new_in_jobs(now, ending_pids), *self._next_runs(ending_keys, now)]
        return [*fresh, *dependants([*tops, *fresh], now.processes, apart)]

    def parents_free_to_relaunch(self, seen: Observation) -> list[Parent]:
        """Return the living ancestors whose child has exited. Only such an ancestor can start another run."""
        alive = {process.key for process in seen.processes.values() if not process.dying}
        living = [parent for parent in self.parents if parent.process.key in alive]
        waiting = {seen.processes[parent.process.pid].ppid for parent in living if not parent.queued}
        return [parent for parent in living if parent.process.pid not in waiting]

    def descendants_since_signal(self, parent: Parent, seen: Observation) -> list[Process]:
        return seen.processes.below([parent.process], lambda child, _: child.key in self.earlier or child.dying)

    def relaunched_by(self, parent: Parent, seen: Observation) -> Process | None:
        """Return a new descendant of the parent that has taken a card or has an ended holder's command line."""
        holders = {holder.process.pid for holder in seen.all_holders if holder.kind is not Kind.MONITOR}
        commands = {process.argv for process in self.ended if process.argv}
        for process in self.descendants_since_signal(parent, seen):
            if process.pid in holders or (process.argv in commands and _is_a_run(process)):
                return process
        return None

    def move(self, parent: Parent, seen: Observation, behaviour: Behaviour, grace: float) -> Move:
        """Return what to do about the parent now. That is WAIT until it has been watched for long enough."""
        if self.relaunched_by(parent, seen):
            return parent.if_it_relaunches
        new = self.descendants_since_signal(parent, seen)
        seconds, move = _by_role(parent, new, behaviour, grace) or self._by_behaviour(parent, new, behaviour.working)
        return move if behaviour.seconds >= seconds else Move.WAIT

    def orphaned_copies(self, seen: Observation) -> list[Process]:
        """Return the orphaned new copies of ended processes. A manager that stops only a wrapper leaves such copies."""
        launchers = (parent.process for parent in self.parents if parent.endable)
        commands = {process.argv for process in (*self.ended, *launchers) if process.argv}
        cgroups = {process.cgroup for process in self.ended}

        def is_adopted(process: Process) -> bool:
            parent = seen.processes.get(process.ppid, process)
            return service_of(parent) in _NEVER_AT_ONCE or parent.pid == seen.init

        new = (process for process in seen.members if process.key not in self.earlier and not process.dying)
        return [
            process for process in new if process.argv in commands and process.cgroup in cgroups and is_adopted(process)
        ]

    def _new_in_jobs(self, now: Observation, ending: Collection[int]) -> list[Process]:
        """Return the new processes of leftovers, and of the jobs whose head has one of the `ending` pids."""
        jobs = (job for job in now.jobs if not job.live or job.head.pid in ending)
        return [process for job in jobs for process in job.processes if process.key not in self.earlier]

    def _next_runs(self, ending: Collection[tuple[int, int]], now: Observation) -> list[Process]:
        """Return what the ancestors with the `ending` keys have started since the signal, other than services."""
        parents = (parent for parent in self.parents if parent.process.key in ending)
        new = (process for parent in parents for process in self.descendants_since_signal(parent, now))
        return [process for process in new if not (service_of(process) or process.ports)]

    def _by_behaviour(self, parent: Parent, new: Sequence[Process], working: Collection[int]) -> tuple[float, Move]:
        """Return for how long to watch a parent that has started the processes `new`, and what to do then."""
        service = service_of(parent.process)
        says_it_repeats = parent.after_job in (AfterJob.LOOP, AfterJob.AGAIN)
        # The job that stays is the script's other run, and the script waits for it.
        if says_it_repeats and parent.runs_a_staying_job and not new:
            return SCRIPT_SECONDS, Move.LEAVE
        if says_it_repeats or self._runs_the_program_again(new):
            return LONGEST_SECONDS, parent.if_it_relaunches
        if service is not Service.JUPYTER and _may_take_a_card(new, working):
            return LONGEST_SECONDS, Move.LEAVE
        if parent.after_job in (AfterJob.ONCE, AfterJob.STAYS):
            return (DAEMON_SECONDS if _may_be_importing(new, working) else SCRIPT_SECONDS), Move.LEAVE
        sleeps = parent.process.pid not in working and all(map(is_pause, new))
        if sleeps and (parent.endable or new):
            return LONGEST_SECONDS, parent.if_it_lingers
        return (MOMENT_SECONDS if service in _AT_ONCE_OR_NEVER else DAEMON_SECONDS), Move.LEAVE

    def _runs_the_program_again(self, new: Sequence[Process]) -> bool:
        programs = {program_of(process.argv) for process in self.ended if service_of(process) is not Service.KERNEL}
        started = {program_of(process.argv) for process in new if _is_a_run(process)}
        return any(program.script for program in programs & started)


def _above_staying_jobs(seen: Observation, recipients: Recipients) -> set[int]:
    """Return the pids of the ancestors of the jobs that this round leaves running."""
    ending = {job.head.pid for job in recipients.jobs}
    staying = (job for job in seen.jobs if job.head.pid not in ending)
    return {ancestor.pid for job in staying for ancestor in seen.processes.ancestors(job.head)}


def _parents_of(job: Job, seen: Observation, endable: Collection[int]) -> Iterator[Parent]:
    """Yield the ancestors of the job up to the nearest service, and the processes that are queued behind the job."""
    if job.named:
        return
    table = seen.processes
    for process in (*job.launchers, *table.ancestors(job.head)):
        adopted = process.is_an_init and process.pid not in endable and process.session != job.head.session
        if not adopted:
            yield Parent(
                process, process.pid in endable, _by_script(process, job, table), launches_ranks(process, table)
            )
        if service_of(process):
            break
    yield from (Parent(queued, queued=True) for queued in _queued_behind(job, seen))


def _by_script(process: Process, job: Job, table: ProcessTable) -> AfterJob:
    """Return what the process's script does after the job. A service's script and a menu for a person tell nothing."""
    is_a_menu = process.at_a_terminal and asks_its_user(process.script)
    if not process.script or service_of(process) or is_a_menu:
        return AfterJob.UNKNOWN
    return after_job_in(process, job, table)


def _queued_behind(job: Job, seen: Observation) -> list[Process]:
    """Return the twins of the job's launchers that have started nothing yet, as task-spooler and flock leave them."""
    tools = {launcher.name for launcher in job.launchers if not (launcher.python or is_interpreter(launcher.name))}
    return [process for process in seen.members if process.name in tools and not seen.processes.children(process)]


def _by_role(parent: Parent, new: Sequence[Process], behaviour: Behaviour, grace: float) -> tuple[float, Move] | None:
    """Return for how long to watch a parent and what to do then, or None unless that follows from what it is."""
    process = parent.process
    if service_of(process) in _NEVER_AT_ONCE or (process.is_an_init and is_pause(process)):
        return 0, Move.LEAVE
    if parent.queued:
        return (LONGEST_SECONDS if new else MOMENT_SECONDS), Move.LEAVE
    if parent.starts_ranks and process.pid not in behaviour.working:
        return SCRIPT_SECONDS, parent.if_it_lingers
    if parent.starts_ranks or (process.mapped and parent.endable):  # it may be saving what its ranks have sent
        return max(grace, SCRIPT_SECONDS), parent.if_it_lingers
    return (MOMENT_SECONDS, Move.LEAVE) if behaviour.reads_terminal else None


def _is_a_run(process: Process) -> bool:
    """Tell whether the process's command line says what the process does.

    It does not for a fork, as each worker of a pool has its parent's command line. Nor does it for a Jupyter kernel:
    Jupyter replaces a dead kernel with an idle one, which runs no cell.
    """
    return not process.forked and service_of(process) is not Service.KERNEL


def _may_take_a_card(new: Sequence[Process], working: Collection[int]) -> bool:
    return any(process.cuda_libraries and (not process.forked or process.pid in working) for process in new)


def _may_be_importing(new: Sequence[Process], working: Collection[int]) -> bool:
    return any(
        process.pid in working and is_interpreter(process.name) and process.name not in SHELLS for process in new
    )
