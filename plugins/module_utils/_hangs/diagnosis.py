# SPDX-License-Identifier: GPL-3.0-or-later
"""Watching jobs for a moment, to gather their signs and their Python stacks."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._jobs.jobs import launches_ranks
from .._linux import procfs
from .._linux.reading import read_each
from .._model.jobs import Condition, Findings, Job, Kind
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import SHELLS, is_pause
from .._nvidia.nvml import Load, Nvml
from .._saves import saving
from .._target.target import Target
from . import sampling, spy, stacks, states
from . import signs as waits
from .sampling import Counters, SchedulerClocks, ThreadCounters
from .signs import Member, Signs, Thread
from .stacks import Stack
from .waits import Call, Waits, call_of

WATCH_SECONDS = 0.4
_STALE_SECONDS = 10
_MOST_STACKS = 64
_DEEPEST_STACK = 1 << 18
_HELPERS = re.compile(
    r"torch/_inductor/compile_worker/__main__\.py|torch/bin/torch_shm_manager|/wandb-core |wandb/bin/gpu_stats"
    r"|-c from multiprocessing\.resource_tracker import"
)
_STATES = {"R": waits.RUNS, "D": waits.DISK, "T": waits.STOPPED, "t": waits.STOPPED}

Stacks = Mapping[int, Sequence[Stack]]


class Baseline(NamedTuple):
    """The start of a watch. One serves all of a node's containers."""

    time: float
    counters: Mapping[tuple[int, int], Counters]

    @classmethod
    def take(cls, seen: Observation, nvml: Nvml) -> Baseline:
        holders = [user.process for user in seen.all_holders if user.live]
        above = [each for holder in holders for each in seen.processes.ancestors(holder) if each.ppid > 1]
        inner = [each for each in above if seen.processes.parent(each)]
        kin = {each.pid: each for each in (*holders, *above, *seen.processes.below([*holders, *inner]))}
        kin.update({each.pid: each for job in seen.jobs for each in job.processes})
        nvml.start_counting({minor for user in seen.all_holders if user.live for minor in user.minors})
        return cls(time.monotonic(), {each.key: sampling.counters_of(pid) for pid, each in kin.items()})

    def serves(self, jobs: Sequence[Job]) -> bool:
        known = all(owner.key in self.counters for job in jobs for owner in job.owners)
        return known and time.monotonic() - self.time < _STALE_SECONDS


class Diagnosis:
    def __init__(self, seen: Observation, target: Target, nvml: Nvml, py_spy: bytes, hung_after: float) -> None:
        self._seen, self._target, self._nvml, self._py_spy = seen, target, nvml, py_spy
        self._hung_after = hung_after
        self.problem = ""  # why a stack is missing

    def of(self, jobs: Sequence[Job], baseline: Baseline | None, *, signalled: bool = False) -> list[Findings]:
        """Once `signalled`, the launchers are held by us, and some ranks may have gone."""
        kin = [self._kin(job, with_launchers=not signalled) for job in jobs]
        first = self._stacks([each for job, members in zip(jobs, kin) for each in _worth_reading(job, members)])
        conditions: dict[int, tuple[Condition, Signs]] = {}
        if baseline:
            time.sleep(max(0.0, baseline.time + WATCH_SECONDS - time.monotonic()))
            live = {at: job for at, job in enumerate(jobs) if job.live}
            loads = self._nvml.loads({minor for job in live.values() for minor in job.minors})
            for at, job in live.items():
                signs = self._signs(job, kin[at], baseline, loads, first)
                signs = signs._replace(ranks_elsewhere=0) if signalled else signs
                conditions[at] = states.judge(signs, self._hung_after), signs
        return [
            Findings(
                conditions[at][0] if at in conditions else None,
                tuple(stacks.grouped(sorted(kin[at], key=lambda each: each not in job.owners), first)),
                waits.plain(conditions[at][1]) if at in conditions else None,
            )
            for at, job in enumerate(jobs)
        ]

    def _kin(self, job: Job, *, with_launchers: bool) -> list[Process]:
        tops = job.processes if with_launchers else [holder.process for holder in job.holders]
        return list({each.pid: each for each in (*tops, *self._seen.processes.below(tops))}.values())

    def _stacks(self, processes: Sequence[Process]) -> Stacks:
        wanted = sorted(processes, key=lambda each: each.forked)[:_MOST_STACKS]
        if not (self._py_spy and wanted):
            return {}
        found, problem = spy.read(self._target, self._py_spy, wanted)
        self.problem = self.problem or problem
        return found

    def _signs(
        self, job: Job, kin: Sequence[Process], baseline: Baseline, loads: Mapping[int, Load], first: Stacks
    ) -> Signs:
        seen, by_pid = self._seen, {each.pid: each for each in kin}
        insiders = {**by_pid, **{each.pid: each for each in job.launchers}}
        cards = [card for card in seen.cards_of(job) if card.minor in loads]
        reader = _Reader(baseline, Waits(insiders.values(), (p for p in seen.members if p.pid not in insiders)), first)
        members = read_each(by_pid, lambda pid: reader.member(by_pid[pid]))[0]
        owners = {owner.pid for owner in job.owners}
        kernels = {pid: _has_kernel(pid, [(card.clients, loads[card.minor]) for card in cards]) for pid in owners}
        spinning = [
            by_pid[pid]
            for pid, member in members.items()
            if kernels.get(pid) and pid in first and any(thread.wait == waits.RUNS for thread in member.threads)
        ]
        later = [self._stacks(spinning) for _ in range(2)]
        unread = Member((Thread("", waits.UNKNOWN, main=True),))
        ranks = [each.rank for each in kin if each.rank and each.rank.of > 1]
        count = len({rank.number for rank in ranks}) or len(owners)
        return Signs(
            seconds=round(time.monotonic() - baseline.time, 2),
            members=tuple(
                members.get(pid, unread)._replace(
                    holder=pid in owners,
                    helper=pid not in owners and self._is_helper(process),
                    kernel=kernels.get(pid, False),
                    same_stack=_is_steady([look.get(pid) for look in (first, *later)]),
                )
                for pid, process in by_pid.items()
            ),
            gauges=tuple(
                loads[card.minor].gauge._replace(shared=bool(card.clients.keys() - by_pid.keys())) for card in cards
            ),
            ranks=count,
            ranks_elsewhere=max((rank.of - count for rank in ranks), default=0),
            log_silence=_log_silence([*kin, *(each for each in seen.members if _tees(each, kin))]),
        )

    def _is_helper(self, process: Process) -> bool:
        waits_for_children = process.name in SHELLS and not all(map(is_pause, self._seen.processes.children(process)))
        known = process.name == "tee" or bool(_HELPERS.search(" ".join(process.argv) + " "))
        return known or waits_for_children or launches_ranks(process, self._seen.processes)


class _Reader:
    def __init__(self, baseline: Baseline, waiting: Waits, found: Stacks) -> None:
        self._baseline, self._waits, self._stacks = baseline, waiting, found
        self._clocks = SchedulerClocks()

    def member(self, process: Process) -> Member:
        # The calls first: a thread that moves in between then shows in its counters.
        calls = {tid: call_of(process.pid, tid) for tid, _ in procfs.threads(process.pid)}
        now, before = sampling.counters_of(process.pid), self._baseline.counters.get(process.key)
        seconds, earlier = time.monotonic() - self._baseline.time, before or now
        files = self._files(process, calls)
        threads = []
        for tid, thread in now.threads.items():
            start, wait = earlier.threads.get(tid), self._wait(process, thread, calls.get(tid))
            threads.append(
                Thread(
                    thread.stat.name,
                    wait,
                    main=tid == process.pid,
                    cpu=round((thread.cpu_seconds - (start.cpu_seconds if start else 0)) / seconds, 3),
                    wakes=thread.wakes - start.wakes if start else 1,
                    faults=thread.stat.faults - start.stat.faults if start else 0,
                    asleep=self._clocks.asleep(process.pid, thread) if wait == waits.ITSELF else None,
                    files=files.get(tid, ("", "")) if process.pid in self._stacks else None,
                )
            )
        moved = int((now.moved - earlier.moved) / seconds)
        return Member(tuple(threads), moved=moved, new=before is None or not threads, alarm=now.alarm)

    def _wait(self, process: Process, thread: ThreadCounters, call: Call | None) -> str:
        if process.frozen:
            return waits.STOPPED
        if thread.stat.state in _STATES:
            return _STATES[thread.stat.state]
        return self._waits.of(process, call) if call else waits.UNKNOWN

    def _files(self, process: Process, calls: Mapping[int, Call | None]) -> dict[int, tuple[str, str]]:
        """By thread. Before Python 3.11 py-spy does not know its id, but its stack pointer lies below its pthread."""
        found = {}
        for stack in self._stacks.get(process.pid, ()):
            below = {stack.address - call.stack_pointer: tid for tid, call in calls.items() if call}
            gap = min((gap for gap in below if 0 < gap < _DEEPEST_STACK), default=None)
            if stack.main:
                found[process.pid] = stack.files
            elif gap:
                found[below[gap]] = stack.files
            else:  # it was running: no thread can be told to be a native one
                return dict.fromkeys(calls, ("?", "?"))
        return found


def _worth_reading(job: Job, kin: Sequence[Process]) -> list[Process]:
    """Not the launchers, nor a loader's idle workers, of which there can be hundreds."""

    def is_idle_worker(process: Process) -> bool:
        polling = procfs.text(f"/proc/{process.pid}/wchan").startswith(("do_poll", "do_sys_poll", "poll_schedule"))
        return job.live and process.name == "pt_data_worker" and polling

    launchers = {each.pid for each in job.launchers} | {h.process.pid for h in job.holders if h.kind is Kind.LAUNCHER}
    return [
        each
        for each in kin
        if each.python and not each.dying and each.pid not in launchers and not is_idle_worker(each)
        if not _HELPERS.search(" ".join(each.argv))
    ]


def _has_kernel(pid: int, cards: Sequence[tuple[Mapping[int, object], Load]]) -> bool | None:
    listed = [(clients, load) for clients, load in cards if pid in clients]
    answers = [
        False if load.gauge.busy == 0 else True if list(clients) == [pid] else load.has_kernel(pid) if listed else None
        for clients, load in listed or cards
    ]
    return True if True in answers else None if None in answers else False


def _is_steady(looks: Sequence[Sequence[Stack] | None]) -> bool | None:
    mains = [[stack.frames for stack in look if stack.main] for look in looks if look]
    return all(each == mains[0] for each in mains) if len(mains) == len(looks) else None


def _tees(process: Process, kin: Sequence[Process]) -> bool:
    return process.name == "tee" and any(process.streams[0] in each.streams[1:] for each in kin)


def _log_silence(processes: Sequence[Process]) -> float | None:
    written = [(each, file) for each in processes for file in saving.files_being_written(each) if file.position]
    logs = [file for each, file in written if file.descriptor in (1, 2) or each.name == "tee"]
    logs = logs or [file for _, file in written if file.path.endswith((".log", ".out"))]
    # The time of a change is known to the second.
    return max(0, int(time.time()) - max(file.modified for file in logs) - 1) if logs else None
