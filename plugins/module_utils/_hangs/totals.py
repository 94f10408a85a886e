# SPDX-License-Identifier: GPL-3.0-or-later
"""Reading a job's running totals from /proc."""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Mapping, Sequence

from .._linux import procfs, traffic
from .._linux.clock import uptime
from .._model.processes import TICKS_PER_SECOND, Process
from .._saves import saves
from .._saves.saves import Content
from .._saves.saving import files_being_written
from .sampling import Counters
from .signs import Member, Thread
from .unused import CardTotals, MainThread, Totals
from .wait_kinds import RUNS, UNKNOWN

_MOST_SLEEPERS = 16
_LARGEST_STACK = 8 << 20
_UNREAD = Thread("", UNKNOWN)


def read(
    owners: Sequence[Process],
    kin: Sequence[Process],
    watched: Mapping[int, tuple[Member, Counters]],
    cards: Sequence[CardTotals],
) -> Totals:
    """Return the totals of a job, of whose `kin` the `owners` have the contexts. `watched` is by pid."""
    mains = [_main_thread(owner, *watched[owner.pid]) for owner in owners]
    stats = {each.pid: stat for each in kin if (stat := procfs.parse_stat(procfs.read(f"/proc/{each.pid}/stat")))}
    own_ticks = sum(stats[each.pid].cpu_ticks for each in owners if each.pid in stats)
    all_ticks = sum(stat.cpu_ticks + stat.child_ticks for stat in stats.values())
    return Totals(
        at=uptime(),
        mains=mains,
        cards=cards,
        sleepers=_quietest_threads(owners, watched),
        sockets={name: sum(each) for name, each in traffic.by_socket(kin).items()},
        thread_cpu_seconds=own_ticks / TICKS_PER_SECOND - sum(main.cpu_seconds for main in mains),
        helper_cpu_seconds=(all_ticks - own_ticks) / TICKS_PER_SECOND,
        faults=sum(stat.faults + stat.child_faults for stat in stats.values()),
        moved=sum(counters.moved for _, counters in watched.values()),
        checkpoint_bytes=_checkpoint_bytes(kin),
        accepted=sum(_accepted(owner) for owner in owners if _may_serve(owner, watched[owner.pid][0])),
    )


def _main_thread(owner: Process, member: Member, counters: Counters) -> MainThread:
    thread, totals = next((each for each in member.threads if each.main), _UNREAD), counters.threads[owner.pid]
    task = f"/proc/{owner.pid}/task/{owner.pid}"
    io, queued = procfs.fields(f"{task}/io"), "".join(procfs.text(f"{task}/schedstat").split()[1:2])
    return MainThread(
        thread.wait,
        thread.timed,
        totals.cpu_seconds,
        totals.cpu_seconds + int(queued or 0) / 1e9,
        totals.wakes,
        totals.stat.faults,
        int(io.get("rchar", 0)) + int(io.get("wchar", 0)),
        _spin_mark(owner, member) if thread.wait == RUNS else None,
        thread.naps,
    )


def _spin_mark(owner: Process, member: Member) -> int | None:
    """Return a checksum of its native stack. An evaluation on the CPU has a spin's totals, but its stack changes."""
    if member.kernel:  # it waits for the card, whose own totals decide
        return 0
    stack = re.search(rb"^(\w+)-(\w+) .* \[stack\]$", procfs.read(f"/proc/{owner.pid}/maps"), re.MULTILINE)
    if stack is None or (size := int(stack[2], 16) - int(stack[1], 16)) > _LARGEST_STACK:
        return None
    with contextlib.suppress(OSError), open(f"/proc/{owner.pid}/mem", "rb", 0) as memory:
        return zlib.crc32(os.pread(memory.fileno(), size, int(stack[1], 16)))
    return None


def _quietest_threads(owners: Sequence[Process], watched: Mapping[int, tuple[Member, Counters]]) -> dict[str, int]:
    threads = (pair for owner in owners for pair in watched[owner.pid][1].threads.items() if pair[0] != owner.pid)
    return {str(tid): each.wakes for tid, each in sorted(threads, key=lambda pair: pair[1].wakes)[:_MOST_SLEEPERS]}


def _checkpoint_bytes(kin: Sequence[Process]) -> int:
    files = (file for process in kin for file in files_being_written(process))
    return sum(file.position for file in files if saves.by_name(file) is Content.CHECKPOINT)


def _may_serve(owner: Process, member: Member) -> bool:
    """A rank listens too, but for its peers."""
    return any(each.main and each.listens for each in member.threads) or (bool(owner.ports) and owner.rank is None)


def _accepted(owner: Process) -> int:
    """Return one more than the connections that its network namespace has accepted. No socket counts its own."""
    opens = re.search(r"^Tcp:(?: -?\d+){5} (\d+)", procfs.text(f"/proc/{owner.thread}/net/snmp"), re.MULTILINE)
    return 1 + int(opens[1] if opens else 0)
