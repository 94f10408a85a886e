# SPDX-License-Identifier: GPL-3.0-or-later
"""From processes and their holders to jobs. In doubt, an ancestor is a manager."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from .._model.jobs import Holder, Job, Kind
from .._model.processes import Process, ProcessTable
from .._model.programs import engine_container_of, is_pause, is_shell, service_of
from .abandoned import is_abandoned
from .scripts import AfterJob, after_job

_IDLE_INITS = ("sleep", "tail")


def group(
    processes: ProcessTable, holders_and_monitors: Sequence[Holder], vmid: int | None, init: int
) -> tuple[Job, ...]:
    """Return the jobs and leftovers of one container, oldest first. No process is in two of them."""
    holders = [
        holder
        for holder in holders_and_monitors
        if holder.kind is not Kind.MONITOR and holder.process.container == vmid
    ]
    return _Grouping(processes, holders, init).jobs() if holders else ()


def dependants(tops: Iterable[Process], processes: ProcessTable, apart: Collection[int]) -> list[Process]:
    """Return the descendants that end with the processes `tops`.

    Left out are the branches that begin at a pid in `apart`, and those that have become services of their own.
    """

    def stays(child: Process, parent: Process) -> bool:
        on_its_own = bool(child.ports - parent.sockets) or child.session == child.pid
        return child.pid in apart or bool(service_of(child)) or (on_its_own and not child.torch)

    return processes.below(tops, stays)


def launches_ranks(process: Process, processes: ProcessTable) -> bool:
    """Tell whether the process starts ranks, as torchrun and mpirun do. Such launchers listen, but only for ranks."""
    return any(
        child.rank and child.rank.launched and child.rank != process.rank for child in processes.children(process)
    )


def after_job_in(shell: Process, job: Job, processes: ProcessTable) -> AfterJob:
    """Return what the script of `shell`, which is an ancestor of the job, does after the job."""
    lineage = (job.first, *processes.ancestors(job.first))
    below_shell = list(itertools.takewhile(lambda process: process.pid != shell.pid, lineage))
    # We try each process from the shell downward, because a subshell has its parent's command line,
    # and a wrapper may have made way for the command that it was given.
    answers = (after_job(shell.script, process.argv) for process in reversed(below_shell) if process.argv != shell.argv)
    return next((answer for answer in answers if answer is not AfterJob.UNKNOWN), AfterJob.UNKNOWN)


def _job_keys(heads: Iterable[Process], live: Collection[int]) -> dict[int, Hashable]:
    """Return a key for each head, by pid. Heads with equal keys are one job."""
    keys: dict[int, Hashable] = {}
    runs: dict[Hashable, dict[int, int]] = {}
    for head in heads:
        keys[head.pid] = head.pid if head.pid in live or not head.argv else (head.ppid, head.argv)
        if head.rank and head.rank.of > 1:  # ranks that were started by hand, or by a manager
            run = (head.rank.run, head.rank.of, head.uid, head.cgroup, head.pid in live)
            runs.setdefault(run, {})[head.pid] = head.rank.number
    for key, numbers in runs.items():
        if len(set(numbers.values())) == len(numbers):  # no run has a rank twice
            keys.update(dict.fromkeys(numbers, key))
    return keys


def _by_age(process: Process) -> tuple[int, int]:
    return process.start, process.pid


class _Grouping:
    """Finds the managers among the holders' ancestors, and makes one job of what lies below each head."""

    def __init__(self, processes: ProcessTable, holders: Sequence[Holder], init: int) -> None:
        self._processes = processes
        self._init = init
        self._holders = {holder.process.pid: holder for holder in holders}
        # A seed is a holder that is not the worker of another holder.
        self._seeds = [holder for holder in holders if holder.owner not in self._holders]
        self._ancestors = {seed.process.pid: list(processes.ancestors(seed.process)) for seed in self._seeds}
        above = {parent.pid: parent for ancestors in self._ancestors.values() for parent in ancestors}
        self._carriers = {*self._holders, *above}  # the holders, and all that lead to one
        self._managers: set[int] = set()
        for manager in filter(self._has_other_work, above.values()):
            # Whatever is above a manager is a manager too, up to the next holder.
            for process in (manager, *processes.ancestors(manager)):
                if process.pid in self._holders:
                    break
                self._managers.add(process.pid)

    def jobs(self) -> tuple[Job, ...]:
        heads = {seed.process.pid: self._head(seed) for seed in self._seeds}
        live_heads = {heads[seed.process.pid].pid for seed in self._seeds if seed.live}
        key_by_head = _job_keys(heads.values(), live_heads)
        key_by_seed = {pid: key_by_head[head.pid] for pid, head in heads.items()}
        groups: dict[Hashable, list[Holder]] = {}
        for pid, holder in self._holders.items():
            seed_pid = pid if pid in key_by_seed else holder.owner or 0
            groups.setdefault(key_by_seed[seed_pid], []).append(holder)
        jobs_below = self._count_jobs_below(key_by_seed)
        taken = self._carriers.copy()
        jobs = [self._job(holders, heads, jobs_below, taken) for holders in groups.values()]
        return tuple(sorted(jobs, key=lambda job: _by_age(job.head)))

    def _count_jobs_below(self, key_by_seed: Mapping[int, Hashable]) -> Counter[int]:
        """Return how many jobs lie below each ancestor that is no manager, by that ancestor's pid."""
        pairs = {(parent.pid, key) for seed_pid, key in key_by_seed.items() for parent in self._chain(seed_pid)}
        return Counter(pid for pid, _key in pairs)

    def _job(
        self, holders: list[Holder], heads: Mapping[int, Process], jobs_below: Counter[int], taken: set[int]
    ) -> Job:
        """Make the job of these holders, and add its workers to `taken`."""
        seeds = [holder.process.pid for holder in holders if holder.process.pid in heads]
        head = min((heads[pid] for pid in seeds), key=_by_age)
        above = self._above(seeds)
        launchers = tuple(parent for parent in above if jobs_below[parent.pid] == 1)
        shared = tuple(parent for parent in above if jobs_below[parent.pid] > 1)
        workers = self._workers([holder.process for holder in holders], launchers, taken)
        taken |= {worker.pid for worker in workers}
        manager = next((parent for parent in self._processes.ancestors(head) if parent.pid in self._managers), None)
        job = Job(head, tuple(holders), tuple(workers), launchers, shared, manager)
        top = (head, *above)[-1]
        return replace(job, has_init=self._has_init(job), abandoned=job.live and is_abandoned(top, self._processes))

    def _above(self, seeds: Sequence[int]) -> list[Process]:
        """Return the seeds' ancestors that are below the manager and own no context, innermost first."""
        chain = {parent.pid: parent for pid in seeds for parent in self._chain(pid) if not self._is_owner(parent)}
        return sorted(chain.values(), key=_by_age, reverse=True)

    def _is_owner(self, process: Process) -> bool:
        return process.pid in self._holders and self._holders[process.pid].kind is not Kind.LAUNCHER

    def _chain(self, pid: int) -> list[Process]:
        """Return the ancestors of the seed `pid` that are below its manager, innermost first."""
        return list(itertools.takewhile(lambda parent: parent.pid not in self._managers, self._ancestors[pid]))

    def _head(self, seed: Holder) -> Process:
        """Return the seed's outermost ancestor that makes all the holders below it one job, or else the seed itself."""
        binding = [
            parent
            for parent in self._chain(seed.process.pid)
            if parent.pid in self._holders or parent.torch or launches_ranks(parent, self._processes)
        ]
        return binding[-1] if binding else seed.process

    def _has_other_work(self, process: Process) -> bool:
        """Tell whether an ancestor of a holder has work besides its jobs, which makes it a manager."""
        if process.pid in self._holders:
            return False
        if process.pid == self._init or service_of(process):
            return True
        if launches_ranks(process, self._processes):
            return False
        # Torch's own helpers talk over local sockets.
        if process.ports or (process.listens_locally and not process.torch):
            return True
        return bool(self._unrelated_children(process)) or bool(self._housemates(process))

    def _unrelated_children(self, parent: Process) -> list[Process]:
        """Return the parent's children that neither lead to a holder nor only help one."""
        children = self._processes.children(parent)
        others = [child for child in children if child.pid not in self._carriers]
        outputs = (stream for process in (parent, *children) for stream in process.streams[1:])
        written_pipes = {stream for stream in outputs if stream.startswith("pipe:")}

        def helps(child: Process) -> bool:
            is_tracker = any("multiprocessing.resource_tracker" in word for word in child.argv)
            is_helper = (
                is_pause(child) or is_tracker or child.streams[0] in written_pipes or (child.torch and parent.torch)
            )
            return is_helper and not child.ports and not service_of(child)

        return [child for child in others if not helps(child)]

    def _housemates(self, process: Process) -> list[Process]:
        """Return what `exec` has started beside the process, if that is the init of a Docker or Podman container.

        Those processes end when the init does.
        """
        home = engine_container_of(process) if process.is_an_init else ""
        if not home:
            return []
        family = {member.pid for member in self._processes.with_descendants([process])}
        outsiders = (other for other in self._processes.values() if other.pid not in family)
        return [other for other in outsiders if engine_container_of(other) == home]

    def _workers(self, holders: list[Process], launchers: Sequence[Process], taken: set[int]) -> list[Process]:
        """Return the processes without a card that end with the holders, and are in no other job."""
        workers = dependants(holders, self._processes, taken)
        for holder in holders:
            if holder.is_an_init and holder.pid != self._init:
                workers += [*self._processes.below([holder]), *self._housemates(holder)]
        excluded = taken | {launcher.pid for launcher in launchers}
        return list({worker.pid: worker for worker in workers if worker.pid not in excluded}.values())

    def _has_init(self, job: Job) -> bool:
        """Tell whether the job is the container's entrypoint, or the one thing that its entrypoint waits for."""
        if any(holder.process.pid == self._init for holder in job.holders):
            return True
        init = job.manager
        top = (job.head, *job.launchers, *job.shared)[-1]
        if init is None or init.pid != self._init or not top.argv:
            return False
        if is_shell(init) and (after := after_job_in(init, job, self._processes)) is not AfterJob.UNKNOWN:
            return after in (AfterJob.ONCE, AfterJob.AGAIN)
        return self._is_wrapped_by(top, init)

    def _is_wrapped_by(self, top: Process, init: Process) -> bool:
        """Tell whether an init only wraps the process `top`, as `tini -- train.py` does, and so exits with it."""
        children = self._processes.children(init)
        is_named_by_init = init.argv[-len(top.argv) :] == top.argv
        if is_named_by_init and top is min(children, key=_by_age, default=None):
            return True
        is_only_child = [child.pid for child in children] == [top.pid] and top.session == init.session
        may_be_a_wrapper = "--" in init.argv or not (service_of(init) or init.name in _IDLE_INITS)
        return is_only_child and may_be_a_wrapper
