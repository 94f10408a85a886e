# SPDX-License-Identifier: GPL-3.0-or-later
"""One job at the end of a short watch: what its threads have done, and what they wait for."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from .._jobs.grouping import launches_ranks
from .._linux import procfs, sockets
from .._linux.reading import read_each
from .._model.cards import Card
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process, ProcessTable
from .._model.programs import is_pause, is_shell
from .._nvidia.nvml import Load, Nvml
from .._saves import saving
from .._saves.saves import OpenFile
from . import nccl, sampling, states, wait_kinds
from .sampling import Counters, SchedulerClocks, ThreadCounters
from .signs import Member, Signs, Thread
from .stacks import Stack
from .waits import Syscall, Waits, call_of

HELPERS = re.compile(
    r"torch/_inductor/compile_worker/__main__\.py|torch/bin/torch_shm_manager|/wandb-core |wandb/bin/gpu_stats"
    r"|-c from multiprocessing\.resource_tracker import"
)
_STALE_SECONDS = 10
_DEEPEST_STACK = 1 << 18
_FIRST_RANDOM_PORT = 32768
_STATES = {"R": wait_kinds.RUNS, "D": wait_kinds.DISK, "T": wait_kinds.STOPPED, "t": wait_kinds.STOPPED}
_UNREAD = Member((Thread("", wait_kinds.UNKNOWN, main=True),))

Stacks = Mapping[int, Sequence[Stack]]


class Baseline(NamedTuple):
    """The counters at the start of a watch. One baseline serves all of a node's containers."""

    time: float
    counters: Mapping[tuple[int, int], Counters]

    @classmethod
    def take(cls, seen: Observation, nvml: Nvml) -> Baseline:
        """Start a watch of the node's live holders, of their relatives, and of the jobs in the observation."""
        live = [holder for holder in seen.all_holders if holder.live]
        relatives = _with_relatives([holder.process for holder in live], seen.processes)
        in_jobs = [process for job in seen.jobs for process in job.processes]
        kin = {process.pid: process for process in (*relatives, *in_jobs)}
        nvml.start_counting({minor for holder in live for minor in holder.minors})
        return cls(time.monotonic(), {process.key: sampling.counters_of(pid) for pid, process in kin.items()})

    def serves(self, jobs: Sequence[Job]) -> bool:
        """Tell whether this baseline is recent enough, and has the counters of the jobs' owners."""
        known = all(owner.key in self.counters for job in jobs for owner in job.owners)
        return known and time.monotonic() - self.time < _STALE_SECONDS


class Watched(NamedTuple):
    """One process at the end of a watch. Both parts have its threads in the same order."""

    member: Member
    counters: Counters


class JobWatch:
    """What one job has done since the baseline.

    `kin` are the job's processes with the descendants that count, and `python_stacks` has their stacks.
    """

    def __init__(
        self,
        seen: Observation,
        job: Job,
        kin: Sequence[Process],
        baseline: Baseline,
        loads: Mapping[int, Load],
        python_stacks: Stacks,
    ) -> None:
        self.job = job
        self.kin = kin
        self._seen = seen
        self._baseline = baseline
        self._stacks = python_stacks
        self._kin = {process.pid: process for process in kin}
        cards = [] if job.cardless else seen.cards_of(job)
        self._cards = [(card, loads[card.minor]) for card in cards if card.minor in loads]
        listed = {pid for card, _load in self._cards for pid in card.clients}
        self.with_context = {owner.pid for owner in job.owners if owner.maps_uvm or owner.pid in listed}
        insiders = {**self._kin, **{process.pid: process for process in job.launchers}}
        self._waits = Waits(insiders.values(), (process for process in seen.members if process.pid not in insiders))
        self._clocks = SchedulerClocks()
        self._main_calls: dict[int, Syscall | None] = {}
        self.watched = read_each(self._kin, lambda pid: self._member(self._kin[pid]))[0]
        self.signs = self._signs()

    @property
    def is_whole(self) -> bool:
        """Tell whether each process could be read, and each owner still has its main thread."""
        all_read = len(self.watched) == len(self.kin)
        return all_read and all(owner.pid in self.watched[owner.pid].counters.threads for owner in self.job.owners)

    @property
    def untimed_waits(self) -> tuple[int, ...]:
        """Return the stack pointer of each owner's main thread if all wait with no time limit, or else nothing."""
        calls = [self._main_calls.get(owner.pid) for owner in self.job.owners]
        places = tuple(call.stack_pointer for call in calls if call and not call.timed)
        waits = {thread.wait for member in self.signs.members for thread in member.threads if thread.main}
        return places if len(places) == len(calls) and wait_kinds.DISK not in waits else ()

    def is_out_of_reach(self) -> bool:
        """Tell whether the job only waits for clients, has none, and listens where nobody would look for it.

        That is on a random port of the loopback.
        """
        names = {name for process in self._kin.values() for name in process.sockets}
        tcp_sockets = [socket for socket in sockets.tcp_table(self.job.first.thread) if socket.name in names]
        is_hidden = bool(tcp_sockets) and all(map(_listens_on_a_random_local_port, tcp_sockets))
        only_waits = all(main.listens or main.wait == wait_kinds.ITSELF for main in self._owners_main_threads())
        return is_hidden and only_waits and not any(process.listens_locally for process in self._kin.values())

    def _owners_main_threads(self) -> list[Thread]:
        return [thread for member in self.signs.members if member.holder for thread in member.threads if thread.main]

    def _signs(self) -> Signs:
        ranks = [process.rank for process in self._kin.values() if process.rank and process.rank.of > 1]
        count = len({rank.number for rank in ranks}) or len(self.job.owners)
        missing = max((rank.of - count for rank in ranks), default=0)
        all_here = all(rank.all_here for rank in ranks)
        return Signs(
            seconds=round(time.monotonic() - self._baseline.time, 2),
            members=tuple(self.watched[pid].member if pid in self.watched else _UNREAD for pid in self._kin),
            gauges=tuple(load.gauge._replace(shared=self._is_shared(card)) for card, load in self._cards),
            ranks=count,
            ranks_elsewhere=0 if all_here else missing,
            log_silence=_log_silence(list(self._kin.values()), self._seen.members),
            ranks_gone=missing if all_here else 0,
            in_collective=self._is_in_collective(),
        )

    def _is_in_collective(self) -> bool:
        """Tell whether the job's kernels are proven, by its stacks or by NCCL, to wait in a collective."""
        busy = [load.gauge for _card, load in self._cards if load.gauge.busy]
        if not busy or not all(map(states.may_poll, busy)):
            return False
        return self._spins_in_torch_distributed() or bool(self._nccl_trouble.account)

    def _spins_in_torch_distributed(self) -> bool:
        """Tell whether some owner's main thread runs, and every such thread is in torch.distributed."""
        members = (self.watched[owner.pid].member for owner in self.job.owners if owner.pid in self.watched)
        mains = (thread for member in members for thread in member.threads if thread.main)
        spinning = [main for main in mains if main.wait == wait_kinds.RUNS]
        return bool(spinning) and all(main.files and "/torch/distributed/" in main.files[1] for main in spinning)

    @cached_property
    def _nccl_trouble(self) -> nccl.Trouble:
        return nccl.ask(self.job.owners)

    @property
    def missing_ranks(self) -> tuple[int, ...]:
        """Return the ranks for which the job's collective waits, if NCCL names them."""
        return self._nccl_trouble.missing_ranks if self.signs.in_collective else ()

    def _is_shared(self, card: Card) -> bool:
        return bool(card.clients.keys() - self._kin.keys())

    def _member(self, process: Process) -> Watched:
        # We read the calls first, so that a thread which moves between the two reads shows in its counters.
        calls = {tid: call_of(process.pid, tid) for tid, _thread in procfs.threads(process.pid)}
        now = sampling.counters_of(process.pid)
        before = self._baseline.counters.get(process.key)
        seconds = time.monotonic() - self._baseline.time
        earlier = before or now
        self._main_calls[process.pid] = calls.get(process.pid)
        files = self._files(process, calls)
        threads = []
        frozen = procfs.is_frozen(process.cgroup)
        for tid, counters in now.threads.items():
            thread = self._thread(process, tid, counters, calls.get(tid))._replace(files=files.get(tid))
            if frozen:
                thread = thread._replace(wait=wait_kinds.STOPPED)
            threads.append(_with_gains(thread, counters, earlier.threads.get(tid), seconds))
        is_owner = any(owner.pid == process.pid for owner in self.job.owners)
        member = Member(
            tuple(threads),
            holder=is_owner,
            helper=not is_owner and self._is_helper(process),
            kernel=is_owner and not self.job.cardless and self._has_kernel(process),
            moved=int((now.moved - earlier.moved) / seconds),
            new=before is None or not threads,
            takes_signals=now.takes_signals,
            rank=process.rank is not None,
        )
        return Watched(member, now)

    def _thread(self, process: Process, tid: int, counters: ThreadCounters, call: Syscall | None) -> Thread:
        wait = _STATES.get(counters.stat.state) or (self._waits.of(process, call) if call else wait_kinds.UNKNOWN)
        main = tid == process.pid
        sleeps = wait == wait_kinds.ITSELF or (main and wait != wait_kinds.RUNS)
        return Thread(
            counters.stat.name,
            wait,
            main,
            asleep=self._clocks.asleep(process.pid, counters) if sleeps else None,
            timed=bool(call and call.timed),
            naps=bool(call and call.kind != "futex" and wait == wait_kinds.TIMER),
            listens=bool(call and self._waits.awaits_clients(process, call)),
        )

    def _files(self, process: Process, calls: Mapping[int, Syscall | None]) -> dict[int, tuple[str, str]]:
        """Return the outermost and the innermost Python file of each thread, by its id.

        Before Python 3.11, py-spy gives no thread id. But a thread's stack lies just below its pthread, so we match the
        two by address.
        """
        if process.pid not in self._stacks:
            return {}
        files = dict.fromkeys(calls, ("", ""))
        for stack in self._stacks[process.pid]:
            below = {stack.address - call.stack_pointer: tid for tid, call in calls.items() if call}
            gap = min((gap for gap in below if 0 < gap < _DEEPEST_STACK), default=None)
            if stack.main:
                files[process.pid] = stack.files
            elif gap:
                files[below[gap]] = stack.files
            # This stack's thread was running, so we cannot tell which threads are native ones.
            else:
                return dict.fromkeys(calls, ("?", "?"))
        return files

    def _is_helper(self, process: Process) -> bool:
        waits_for_children = is_shell(process) and not all(map(is_pause, self._seen.processes.children(process)))
        known = process.name == "tee" or bool(HELPERS.search(" ".join(process.argv) + " "))
        return known or waits_for_children or launches_ranks(process, self._seen.processes)

    def _has_kernel(self, process: Process) -> bool | None:
        """Tell whether the process has a kernel on any of the job's cards, or return None if that is not known."""
        listed = [(card, load) for card, load in self._cards if process.pid in card.clients]
        answers = [self._has_kernel_on(process, card, load) for card, load in listed or self._cards]
        if True in answers:
            return True
        return None if None in answers or not answers else False

    def _has_kernel_on(self, process: Process, card: Card, load: Load) -> bool | None:
        pid = process.pid
        if load.gauge.busy == 0:
            return False
        if pid not in card.clients:
            return None if pid in self.with_context or process.unreadable else False
        is_the_jobs = list(card.clients) == [pid] or not (self._is_shared(card) or load.active)
        if pid in card.mps_clients:  # the driver may charge a client's kernels to the server
            return is_the_jobs or load.has_kernel(pid) or None
        return is_the_jobs or load.has_kernel(pid)


def _with_relatives(holders: Sequence[Process], table: ProcessTable) -> list[Process]:
    """Return the holders, their ancestors, and what descends from either, short of a container's init."""
    ancestors = [parent for holder in holders for parent in table.ancestors(holder) if parent.ppid > 1]
    below_init = [parent for parent in ancestors if table.parent(parent)]
    return [*holders, *ancestors, *table.below([*holders, *below_init])]


def _listens_on_a_random_local_port(socket: sockets.Socket) -> bool:
    return socket.listens and socket.on_loopback and socket.port >= _FIRST_RANDOM_PORT


def _with_gains(thread: Thread, now: ThreadCounters, before: ThreadCounters | None, seconds: float) -> Thread:
    if before is None:
        return thread._replace(cpu=round(now.cpu_seconds / seconds, 3), wakes=1)
    cpu = round((now.cpu_seconds - before.cpu_seconds) / seconds, 3)
    return thread._replace(cpu=cpu, wakes=now.wakes - before.wakes, faults=now.stat.faults - before.stat.faults)


def _log_silence(kin: Sequence[Process], members: Sequence[Process]) -> float | None:
    """Return for how many seconds the job has written nothing to its log, or None if it has no log."""
    outputs = {stream for process in kin for stream in process.streams[1:]}
    writers = [*kin, *(process for process in members if process.name == "tee" and process.streams[0] in outputs)]
    written = [(process, file) for process in writers for file in saving.files_being_written(process) if file.position]
    return _seconds_since_last_line(written)


def _seconds_since_last_line(written: Sequence[tuple[Process, OpenFile]]) -> float | None:
    logs = [file for writer, file in written if file.descriptor in (1, 2) or writer.name == "tee"]
    logs = logs or [file for _process, file in written if file.path.endswith((".log", ".out"))]
    # The time of a change is known to the second.
    return max(0, int(time.time()) - max(file.modified for file in logs) - 1) if logs else None
