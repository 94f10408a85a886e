# SPDX-License-Identifier: GPL-3.0-or-later
"""Reading a job's running totals at the end of its watch."""

from __future__ import annotations

import contextlib
import os
import re
import time
import zlib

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
_STACK_READINGS, _SECONDS_BETWEEN_READINGS = 8, 0.003  # a small loop has few states, so two may agree by chance


def read(watch: JobWatch) -> Totals | None:
    """Return the job's totals, or None if one of its processes could not be read."""
    owners = sorted(watch.job.owners, key=lambda owner: owner.key)
    kin, watched = watch.kin, watch.watched
    if not watch.is_whole:
        return None
    mains = [_main_thread(owner, watched[owner.pid]) for owner in owners]
    stats = {pid: stat for pid in watched if (stat := procfs.parse_stat(procfs.read(f"/proc/{pid}/stat")))}
    own_ticks = sum(stats[owner.pid].cpu_ticks for owner in owners if owner.pid in stats)
    all_ticks = sum(stat.cpu_ticks + stat.child_ticks for stat in stats.values())
    totals = Totals(
        at=uptime(),
        sign={} if watch.job.cardless else channels.read(owners, watch.with_context),
        mains=mains,
        wakes={str(tid): thread.wakes for one in watched.values() for tid, thread in one.counters.threads.items()},
        sockets={},
        computes=states.has_a_working_kernel(watch.signs),
        polls=watch.signs.in_collective,
        paused=states.is_paused(watch.signs),
        awaits_a_lock=states.polls_a_lock(watch.signs),
        children=[*sorted(stats), sum(stat.child_faults for stat in stats.values())],
        has_a_monitor=any(map(_only_looks, kin)),
        thread_cpu_seconds=own_ticks / TICKS_PER_SECOND - sum(main.cpu_seconds for main in mains),
        helper_cpu_seconds=(all_ticks - own_ticks) / TICKS_PER_SECOND,
        faults=sum(stat.faults for stat in stats.values()),
        moved=sum(one.counters.moved for one in watched.values()),
        checkpoint_bytes=sum(map(_checkpoint_bytes, kin)),
    )
    return _with_network(totals, watch)


def _with_network(totals: Totals, watch: JobWatch) -> Totals:
    members = {pid: one.member for pid, one in watch.watched.items()}
    sockets = traffic.by_socket(watch.kin)
    of_programs = {name for process in watch.kin if not members[process.pid].helper for name in process.sockets}
    connections = traffic.connections(watch.job.first)
    # A rank listens too, but for its peers.
    may_serve = any(
        states.serves(members[owner.pid]) or (owner.ports and owner.rank is None) for owner in watch.job.owners
    )
    return totals._replace(
        sockets={name: sum(both_ways) for name, both_ways in sockets.items()},
        askers=[
            str(tid)
            for one in watch.watched.values()
            for tid, thread in zip(one.counters.threads, one.member.threads)
            if states.may_ask_a_service(one.member, thread)
        ],
        services=sorted(traffic.outgoing(watch.job.first, sockets.keys()) & of_programs),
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
    """Return a checksum of the native stack, if that stands still. An evaluation on the CPU has a spin's totals."""
    if has_kernel:  # it waits for the card, and its kernel decides
        return 0
    stack = re.search(rb"^(\w+)-(\w+) .* \[stack\]$", procfs.read(f"/proc/{owner.pid}/maps"), re.MULTILINE)
    if stack is None or (size := int(stack[2], 16) - int(stack[1], 16)) > _LARGEST_STACK:
        return None
    with contextlib.suppress(OSError), open(f"/proc/{owner.pid}/mem", "rb", 0) as memory:
        first = os.pread(memory.fileno(), size, int(stack[1], 16))
        for _ in range(_STACK_READINGS):
            time.sleep(_SECONDS_BETWEEN_READINGS)
            if os.pread(memory.fileno(), size, int(stack[1], 16)) != first:
                return None
        return zlib.crc32(first)
    return None


def _only_looks(process: Process) -> bool:
    return bool(process.opened) and not process.mapped


def _checkpoint_bytes(process: Process) -> int:
    files = files_being_written(process)
    return sum(file.position for file in files if saves.by_name(file) is saves.Content.CHECKPOINT)
