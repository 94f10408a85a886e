# SPDX-License-Identifier: GPL-3.0-or-later
"""Reading a job's running totals at the end of its watch."""

from __future__ import annotations

import contextlib
import os
import re
import time
import zlib
from collections.abc import Iterable

from .._linux import procfs, traffic
from .._linux.clock import uptime
from .._model.processes import TICKS_PER_SECOND, Process
from .._nvidia import channels
from .._saves import saves
from .._saves.saving import files_being_written
from . import states, wait_kinds
from .unused import MainThread, Totals
from .watch import JobWatch, Watched

_LARGEST_STACK = 8 << 20
_STACK_READINGS = 8  # a small loop has few states, so two readings may agree by chance
_SECONDS_BETWEEN_READINGS = 0.003


def read(watch: JobWatch) -> Totals | None:
    """Return the job's totals, or None if one of its processes could not be read."""
    if not watch.is_whole:
        return None
    owners = sorted(watch.job.owners, key=lambda owner: owner.key)
    mains = [_main_thread(owner, watch.watched[owner.pid]) for owner in owners]
    stats = _stats_of_all_threads(watch.watched)
    owners_ticks = sum(stats[owner.pid].cpu_ticks for owner in owners if owner.pid in stats)
    all_ticks = sum(stat.cpu_ticks + stat.child_ticks for stat in stats.values())
    counters = [watched.counters for watched in watch.watched.values()]
    totals = Totals(
        at=uptime(),
        sign={} if watch.job.cardless else channels.read(owners, watch.with_context),
        mains=mains,
        wakes={str(tid): thread.wakes for counted in counters for tid, thread in counted.threads.items()},
        sockets={},
        computes=states.has_a_working_kernel(watch.signs),
        polls=watch.signs.in_collective,
        paused=states.is_paused(watch.signs),
        awaits_a_lock=states.polls_a_lock(watch.signs),
        children=[*sorted(stats), sum(stat.child_faults for stat in stats.values())],
        has_a_monitor=any(map(_is_a_monitor, watch.kin)),
        thread_cpu_seconds=owners_ticks / TICKS_PER_SECOND - sum(main.cpu_seconds for main in mains),
        helper_cpu_seconds=(all_ticks - owners_ticks) / TICKS_PER_SECOND,
        faults=sum(stat.faults for stat in stats.values()),
        moved=sum(counted.moved for counted in counters),
        checkpoint_bytes=sum(map(_checkpoint_bytes, watch.kin)),
    )
    return _with_network(totals, watch)


def _stats_of_all_threads(pids: Iterable[int]) -> dict[int, procfs.Stat]:
    """Return the stat of each process that is still there, with the sums of all its threads."""
    return {pid: stat for pid in pids if (stat := procfs.parse_stat(procfs.read(f"/proc/{pid}/stat")))}


def _with_network(totals: Totals, watch: JobWatch) -> Totals:
    """Return the totals with the job's connections, and with what shows whether it serves or asks a service."""
    members = {pid: watched.member for pid, watched in watch.watched.items()}
    sockets = traffic.by_socket(watch.kin)
    not_of_helpers = {name for process in watch.kin if not members[process.pid].helper for name in process.sockets}
    connections = traffic.connections(watch.job.first)
    # A rank listens too, but only for the other ranks.
    may_serve = any(
        states.serves(members[owner.pid]) or (owner.ports and owner.rank is None) for owner in watch.job.owners
    )
    return totals._replace(
        sockets={name: sum(both_ways) for name, both_ways in sockets.items()},
        askers=[
            str(tid)
            for watched in watch.watched.values()
            for tid, thread in zip(watched.counters.threads, watched.member.threads)
            if states.may_ask_a_service(watched.member, thread)
        ],
        services=sorted(traffic.outgoing(watch.job.first, sockets.keys()) & not_of_helpers),
        opened=connections.opened,
        accepted=connections.accepted if may_serve else None,
    )


def _main_thread(owner: Process, watched: Watched) -> MainThread:
    thread = next(thread for thread in watched.member.threads if thread.main)
    counters = watched.counters.threads[owner.pid]
    runs = thread.wait == wait_kinds.RUNS
    io = procfs.fields(f"/proc/{owner.pid}/task/{owner.pid}/io")
    queued = "".join(procfs.text(f"/proc/{owner.pid}/task/{owner.pid}/schedstat").split()[1:2])
    return MainThread(
        tid=owner.pid,
        runs=runs,
        ticks=runs or states.only_ticks(watched.member, thread),
        cpu_seconds=counters.cpu_seconds,
        runnable_seconds=counters.cpu_seconds + int(queued or 0) / 1e9,
        wakes=counters.wakes,
        faults=counters.stat.faults,
        moved=int(io.get("rchar", 0)) + int(io.get("wchar", 0)),
        spin=_spin_mark(owner, has_kernel=bool(watched.member.kernel)) if runs else None,
    )


def _spin_mark(owner: Process, *, has_kernel: bool) -> int | None:
    """Return a checksum of the main thread's native stack if that stands still, and else None.

    The totals alone cannot tell a spin from an evaluation on the CPU.
    """
    if has_kernel:  # the thread waits for the card, so its kernel decides
        return 0
    stack = re.search(rb"^(\w+)-(\w+) .* \[stack\]$", procfs.read(f"/proc/{owner.pid}/maps"), re.MULTILINE)
    if stack is None or (size := int(stack[2], 16) - int(stack[1], 16)) > _LARGEST_STACK:
        return None
    with contextlib.suppress(OSError), open(f"/proc/{owner.pid}/mem", "rb", 0) as memory:
        first = os.pread(memory.fileno(), size, int(stack[1], 16))
        for _reading in range(_STACK_READINGS):
            time.sleep(_SECONDS_BETWEEN_READINGS)
            if os.pread(memory.fileno(), size, int(stack[1], 16)) != first:
                return None
        return zlib.crc32(first)
    return None


def _is_a_monitor(process: Process) -> bool:
    return bool(process.opened) and not process.mapped


def _checkpoint_bytes(process: Process) -> int:
    files = files_being_written(process)
    return sum(file.position for file in files if saves.by_name(file) is saves.Content.CHECKPOINT)
