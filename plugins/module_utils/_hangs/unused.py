# SPDX-License-Identifier: GPL-3.0-or-later
"""For how long a job has sent its cards no work, and done no other, from the running totals of two looks.

Any doubt about an interval starts the count again. docs/hangs.md has the rules in a user's words.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .nccl import QUESTIONS

_SPINNING_SHARE = 0.9
_WAKE_CPU_SECONDS = 0.002  # to wake, find nothing to do, and wait again
_WAKES_FOR_A_FREEZE = 2
_SECONDS_BETWEEN_FREEZES = 60  # the shortest schedule of Proxmox's replication
# Threads that log, tick or serve metrics stay below these figures in a second.
_CHORE_BYTES = 16 << 10
_CHORE_FAULTS = 64
_CHORE_CPU_SECONDS = 0.05
# A job with a monitor may have this many times those bytes and faults. Beside an H200, nvidia-smi took 27 kB and 243
# faults for each table.
_FOR_A_MONITOR = 16
_MAIN_FAULTS = 8  # in a second; the kernel's NUMA balancing makes some in any thread that runs


class MainThread(NamedTuple):
    """The totals of the main thread of one of the job's owners."""

    tid: int
    runs: bool = False
    ticks: bool = False  # the end of its wait is no sign of work
    cpu_seconds: float = 0
    runnable_seconds: float = 0  # on a core, or waiting for one
    wakes: int = 0
    faults: int = 0
    moved: int = 0  # bytes read and written
    spin: int | None = None  # while it runs: a number that stays the same if it only spins


class Totals(NamedTuple):
    """All that one look reads of a job's past."""

    at: float  # seconds since the boot
    sign: Mapping[str, int] | None  # changes with all work that the job sends to a card; None if unreadable
    mains: Sequence[MainThread]
    wakes: Mapping[str, int]  # of each thread, by id
    sockets: Mapping[str, int]  # the bytes of each connection
    computes: bool | None = False  # a kernel of the job is at work; None if the driver does not say
    polls: bool = False  # its only kernels are proven to wait for another rank
    paused: bool = False
    awaits_a_lock: bool = False  # it waits for a file lock that somebody else has
    askers: Sequence[str] = ()  # the threads that may be asking a service
    services: Sequence[str] = ()  # the connections on which those threads may be asking
    opened: int = 0  # connections that its container has made
    accepted: int | None = None  # connections to its container, if it may be a server
    children: Sequence[int] = ()  # changes when one of its processes comes or goes
    has_a_monitor: bool = False  # one of its processes has a card open, and only looks
    thread_cpu_seconds: float = 0  # of the owners' other threads
    helper_cpu_seconds: float = 0  # of its other processes, living or not
    faults: int = 0
    moved: int = 0
    checkpoint_bytes: int = 0  # of the checkpoints that it has open


class Note(NamedTuple):
    """What one look leaves for the next. None is a time that is not proven."""

    totals: Totals
    card_idle_seconds: float | None = None
    unused_seconds: float | None = None
    stalled_seconds: float | None = None
    sent_within: float | None = None  # at most this many seconds have passed since it last sent a card work


def advanced(note: Note | None, now: Totals, *, trusts_sign: bool) -> Note:
    """Return the note for this look, with the times that the last note proves up to now."""
    if note is None or note.totals.sign is None or now.sign is None:
        return Note(now)
    seconds = now.at - note.totals.at
    if seconds <= 0:  # another look has overtaken this one
        return note
    if now.sign != note.totals.sign:
        return Note(now, card_idle_seconds=0, unused_seconds=None if now.paused else 0, sent_within=seconds)
    if not trusts_sign:
        return Note(now)
    unused = _unused_seconds(note, now)
    return Note(
        now,
        card_idle_seconds=(note.card_idle_seconds or 0) + seconds,
        unused_seconds=unused,
        stalled_seconds=note.stalled_seconds + seconds if unused and note.stalled_seconds is not None else None,
        sent_within=note.sent_within and note.sent_within + seconds,
    )


def _unused_seconds(note: Note, now: Totals) -> float | None:
    """Return the unused time of a job that has sent its cards nothing since the note."""
    before = note.totals
    if now.paused:
        return None
    if before.paused or before.computes or now.computes or now.awaits_a_lock or _has_worked(before, now):
        return 0
    # Once its kernels are known to have ended, a neighbour's load cannot hide a new one: the sign would show it.
    if None in (before.computes, now.computes) and not note.unused_seconds:
        return None
    return (note.unused_seconds or 0) + now.at - before.at


def _has_worked(before: Totals, now: Totals) -> bool:
    """Tell whether the job has done any work off its cards between two looks."""
    seconds = now.at - before.at
    freezes = _wakes_by_freezes(before, now)
    mains = list(zip(before.mains, now.mains))
    if any(_main_has_worked(old, new, seconds, freezes) for old, new in mains):
        return True
    # If no main thread has woken, a port only serves metrics. Otherwise serving may be what the job is for.
    serves = now.accepted is not None and any(new.wakes - old.wakes > freezes for old, new in mains)
    traffic = sum(total - before.sockets.get(name, 0) for name, total in now.sockets.items())
    if serves and (now.accepted != before.accepted or traffic):
        return True
    saves = now.checkpoint_bytes != before.checkpoint_bytes
    return saves or _has_asked_a_service(before, now, freezes) or _exceeds_chores(before, now, traffic)


def _main_has_worked(before: MainThread, now: MainThread, seconds: float, freezes: int) -> bool:
    """Tell whether a main thread has done more than spin, tick, or wake for the `freezes` of snapshots."""
    if now.moved != before.moved or now.faults - before.faults > _MAIN_FAULTS * (1 + seconds):
        return True
    if before.runs and now.runs:
        pauses = now.runnable_seconds - before.runnable_seconds < _SPINNING_SHARE * seconds - 1
        return pauses or now.spin is None or now.spin != before.spin
    wakes = now.wakes - before.wakes
    if wakes > freezes and not (before.ticks and now.ticks):
        return True
    return now.cpu_seconds - before.cpu_seconds > (1 + wakes) * _WAKE_CPU_SECONDS


def _has_asked_a_service(before: Totals, now: Totals, freezes: int) -> bool:
    """Tell whether a thread of unknown purpose has woken while a connection was used.

    Nothing shows who owned a closed connection, so any connection that the container has made may have been the job's.
    """
    by_this_look = QUESTIONS if now.polls else 0  # this look may itself have asked NCCL
    connected = now.opened - before.opened > by_this_look
    talked = any(now.sockets[name] != before.sockets.get(name) for name in now.services)
    # A spinning main thread has a rule of its own. Every few seconds it sleeps for an instant, and asks nobody.
    spinning = {str(new.tid) for old, new in zip(before.mains, now.mains) if old.runs and new.runs}
    woke = any(now.wakes[tid] - before.wakes.get(tid, 0) > freezes for tid in set(now.askers) - spinning)
    return woke and (connected or talked)


def _exceeds_chores(before: Totals, now: Totals, traffic: int) -> bool:
    """Tell whether the rest of the job has done more than chores.

    A total that has fallen by as much is a doubt, and so counts as work too.
    """
    may_monitor = now.has_a_monitor or now.children != before.children  # a loop may start a monitor again and again
    allowance = _FOR_A_MONITOR if may_monitor else 1
    gains = [
        (now.moved - before.moved + traffic, _CHORE_BYTES * allowance),
        (now.faults - before.faults, _CHORE_FAULTS * allowance),
        (now.helper_cpu_seconds - before.helper_cpu_seconds, _CHORE_CPU_SECONDS),
    ]
    if not now.polls:  # NCCL's own threads spin while it waits
        gains.append((now.thread_cpu_seconds - before.thread_cpu_seconds, _CHORE_CPU_SECONDS))
    return any(abs(gain) > rate * (1 + now.at - before.at) for gain, rate in gains)


def _wakes_by_freezes(before: Totals, now: Totals) -> int:
    """Return how often snapshots have woken every thread, going by the side thread that has woken least."""
    others = (before.wakes.keys() & now.wakes.keys()) - {str(main.tid) for main in now.mains}
    least = min((now.wakes[tid] - before.wakes[tid] for tid in others), default=0)
    plausible = _WAKES_FOR_A_FREEZE * (2 + (now.at - before.at) / _SECONDS_BETWEEN_FREEZES)
    return least if least <= plausible else 0
