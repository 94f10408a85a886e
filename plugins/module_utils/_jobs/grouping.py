# SPDX-License-Identifier: GPL-3.0-or-later
"""From processes and their holders to jobs. In doubt, an ancestor is a manager."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from .._model.jobs import Holder, Job, Kind
from .._model.processes import Process, ProcessTable
from .._model.programs import SHELLS, engine_container_of, is_pause, service_of
from .abandoned import is_abandoned
from .scripts import AfterJob, after_job

_IDLE_INITS = ("sleep", "tail")


def group(
    processes: ProcessTable, holders_and_monitors: Sequence[Holder], vmid: int | None, init: int
) -> tuple[Job, ...]:
    """The jobs and leftovers of one container, oldest first. No process is in two of them."""
    holders = [
        user for user in holders_and_monitors if user.kind is not Kind.MONITOR and user.process.container == vmid
    ]
    return _Grouping(processes, holders, init).jobs() if holders else ()


def dependants(tops: Iterable[Process], processes: ProcessTable, apart: Collection[int]) -> list[Process]:
    """The descendants that go with them: all but the branches at `apart`, and those that have become services."""

    def stays(child: Process, parent: Process) -> bool:
        on_its_own = bool(child.ports - parent.sockets) or child.session == child.pid
        return child.pid in apart or bool(service_of(child)) or (on_its_own and not child.torch)

    return processes.below(tops, stays)


def launches_ranks(process: Process, processes: ProcessTable) -> bool:
    """As torchrun and mpirun do. They listen, but only for their ranks."""
    return any(
        child.rank and child.rank.launched and child.rank != process.rank for child in processes.children(process)
    )


def after_job_in(shell: Process, job: Job, processes: ProcessTable) -> AfterJob:
    """What this ancestor's script does after the job."""
    line = itertools.takewhile(lambda each: each.pid != shell.pid, (job.first, *processes.ancestors(job.first)))
    # A subshell has its parent's command line, and a wrapper may have made way for the command that it was given.
    found = (after_job(shell.script, each.argv) for each in reversed(list(line)) if each.argv != shell.argv)
    return next((each for each in found if each is not AfterJob.UNKNOWN), AfterJob.UNKNOWN)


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
        self._processes, self._init = processes, init
        self._holders = {holder.process.pid: holder for holder in holders}
        self._seeds = [holder for holder in holders if holder.owner not in self._holders]
        self._lines = {seed.process.pid: list(processes.ancestors(seed.process)) for seed in self._seeds}
        above = {parent.pid: parent for line in self._lines.values() for parent in line}
        self._carriers = {*self._holders, *above}
        self._managers: set[int] = set()
        for process in filter(self._has_other_work, above.values()):
            upward = (process, *processes.ancestors(process))
            self._managers |= {each.pid for each in itertools.takewhile(lambda p: p.pid not in self._holders, upward)}

    def jobs(self) -> tuple[Job, ...]:
        heads = {seed.process.pid: self._head(seed) for seed in self._seeds}
        by_head = _job_keys(heads.values(), {heads[seed.process.pid].pid for seed in self._seeds if seed.live})
        keys = {pid: by_head[head.pid] for pid, head in heads.items()}
        groups: dict[Hashable, list[Holder]] = {}
        for pid, holder in self._holders.items():
            groups.setdefault(keys[pid] if pid in keys else keys[holder.owner or 0], []).append(holder)
        jobs_below = Counter(pid for pid, _ in {(p.pid, key) for seed, key in keys.items() for p in self._chain(seed)})
        taken = self._carriers.copy()
        found = [self._job(holders, heads, jobs_below, taken) for holders in groups.values()]
        return tuple(sorted(found, key=lambda job: _by_age(job.head)))

    def _job(
        self, holders: list[Holder], heads: Mapping[int, Process], jobs_below: Counter[int], taken: set[int]
    ) -> Job:
        """Make the job of these holders, and add its workers to `taken`."""
        seeds = [holder.process.pid for holder in holders if holder.process.pid in heads]
        head, above = min(map(heads.__getitem__, seeds), key=_by_age), self._above(seeds)
        own = tuple(each for each in above if jobs_below[each.pid] == 1)
        shared = tuple(each for each in above if jobs_below[each.pid] > 1)
        workers = self._workers([holder.process for holder in holders], own, taken)
        taken |= {worker.pid for worker in workers}
        manager = next((each for each in self._processes.ancestors(head) if each.pid in self._managers), None)
        job = Job(head, tuple(holders), tuple(workers), own, shared, manager)
        top = (head, *above)[-1]
        return replace(job, has_init=self._has_init(job), abandoned=job.live and is_abandoned(top, self._processes))

    def _above(self, seeds: Sequence[int]) -> list[Process]:
        """Return their ancestors below the manager that own no context, innermost first."""
        chain = {each.pid: each for pid in seeds for each in self._chain(pid) if not self._is_owner(each)}
        return sorted(chain.values(), key=_by_age, reverse=True)

    def _is_owner(self, process: Process) -> bool:
        return process.pid in self._holders and self._holders[process.pid].kind is not Kind.LAUNCHER

    def _chain(self, pid: int) -> list[Process]:
        """A holder's ancestors below its manager."""
        return list(itertools.takewhile(lambda parent: parent.pid not in self._managers, self._lines[pid]))

    def _head(self, seed: Holder) -> Process:
        """The outermost ancestor that makes all holders below it one job."""
        binding = [
            parent
            for parent in self._chain(seed.process.pid)
            if parent.pid in self._holders or parent.torch or launches_ranks(parent, self._processes)
        ]
        return binding[-1] if binding else seed.process

    def _has_other_work(self, process: Process) -> bool:
        if process.pid in self._holders:
            return False
        if process.pid == self._init or service_of(process):
            return True
        if launches_ranks(process, self._processes):
            return False
        # Torch's own helpers talk over local sockets.
        if process.ports or (process.listens_locally and not process.torch):
            return True
        return bool(self._others(process)) or bool(self._housemates(process))

    def _others(self, parent: Process) -> list[Process]:
        """Its children that neither lead to a holder nor only help one."""
        children = self._processes.children(parent)
        others = [child for child in children if child.pid not in self._carriers]
        written = {stream for each in (parent, *children) for stream in each.streams[1:] if stream.startswith("pipe:")}

        def helps(child: Process) -> bool:
            tracker = any("multiprocessing.resource_tracker" in word for word in child.argv)
            plain = is_pause(child) or tracker or child.streams[0] in written or (child.torch and parent.torch)
            return plain and not child.ports and not service_of(child)

        return [child for child in others if not helps(child)]

    def _housemates(self, process: Process) -> list[Process]:
        """For the init of a Docker or Podman container, what `exec` has started beside it. That ends with it."""
        home = engine_container_of(process) if process.is_an_init else ""
        own = {process.pid, *(each.pid for each in self._processes.below([process]))} if home else set()
        return [p for p in self._processes.values() if home and p.pid not in own and engine_container_of(p) == home]

    def _workers(self, holders: list[Process], launchers: Sequence[Process], taken: set[int]) -> list[Process]:
        found = dependants(holders, self._processes, taken)
        for init in (each for each in holders if each.is_an_init and each.pid != self._init):
            found += [*self._processes.below([init]), *self._housemates(init)]
        own = {each.pid for each in launchers}
        return list({each.pid: each for each in found if each.pid not in taken and each.pid not in own}.values())

    def _has_init(self, job: Job) -> bool:
        """Whether the job is the container's entrypoint, or the one thing that its entrypoint waits for."""
        if any(holder.process.pid == self._init for holder in job.holders):
            return True
        init, top = job.manager, (job.head, *job.launchers, *job.shared)[-1]
        if init is None or init.pid != self._init or not top.argv:
            return False
        if init.name in SHELLS and (after := after_job_in(init, job, self._processes)) is not AfterJob.UNKNOWN:
            return after in (AfterJob.ONCE, AfterJob.AGAIN)
        eldest = min(self._processes.children(init), key=lambda child: (child.start, child.pid), default=None)
        if init.argv[-len(top.argv) :] == top.argv and top is eldest:
            return True
        alone = [child.pid for child in self._processes.children(init)] == [top.pid] and top.session == init.session
        wraps = "--" in init.argv or not (service_of(init) or init.name in _IDLE_INITS)
        return alone and wraps
