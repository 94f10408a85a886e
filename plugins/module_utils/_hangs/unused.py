# SPDX-License-Identifier: GPL-3.0-or-later
"""For how long a job has held its cards and done no work, from the running totals of two looks.

Any doubt about an interval starts the count again. docs/hangs.md has the rules in a user's words.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import wait_kinds

MOST_SECONDS_WITHOUT_TOTALS = 600

_IDLE_SLACK_SECONDS = 0.5  # on an H100, 0.2 s of work takes 1.8 s off the idle total
_POWER_SLACK = 1.05
_SPINNING_SHARE = 0.9
# To wake, find nothing to do, and wait again. Beside an H200, time.sleep took 0.06 ms and a timed Queue.get 0.15 ms.
# Launching one small kernel took 0.3 ms, and shows in none of the card's totals.
_NAP_CPU_SECONDS, _TICK_CPU_SECONDS = 0.0002, 0.0005
_THAW_CPU_SECONDS, _ROUNDING_SECONDS = 0.002, 0.0001
_WAKES_FOR_A_FREEZE = 2
_SECONDS_BETWEEN_FREEZES = 60  # replication's shortest schedule
# In a second, what threads that log, tick or serve metrics stay below.
_CHORE_BYTES, _CHORE_FAULTS, _CHORE_CPU_SECONDS = 16 << 10, 64, 0.05
_MAIN_FAULTS = 8  # in a second; the kernel's NUMA balancing makes some in any thread that runs


class MainThread(NamedTuple):
    """The totals of the main thread of one of the job's CUDA processes."""

    wait: str
    timed: bool = False
    cpu_seconds: float = 0
    runnable_seconds: float = 0  # on a core, or waiting for one
    wakes: int = 0
    faults: int = 0
    moved: int = 0  # bytes read and written
    spin: int | None = None  # while it runs: a number that stays the same if it only spins
    naps: bool = False  # it is in a plain sleep


class CardTotals(NamedTuple):
    """One card of the job. None is what the driver does not say."""

    idle_seconds: float | None = None
    joules: float | None = None
    watts: float | None = None
    shared: bool = False  # with another job
    used: bool | None = None  # by this job, just now
    polls: bool = False  # its only kernel is proven to wait for another rank
    busy_ago: float | None = None  # by the driver's samples, which reach back about 14 s


class Totals(NamedTuple):
    """All that one look reads of a job's past."""

    at: float  # seconds since the boot
    mains: Sequence[MainThread]
    cards: Sequence[CardTotals]
    sleepers: Mapping[str, int]  # the wakes of its quietest other threads, by id
    sockets: Mapping[str, int]  # the bytes of each connection
    thread_cpu_seconds: float = 0  # of the CUDA processes' other threads
    helper_cpu_seconds: float = 0  # of its other processes
    faults: int = 0
    moved: int = 0
    checkpoint_bytes: int = 0  # of the checkpoints that it has open
    accepted: int = 0  # connections to its container, if it may be a server


class Note(NamedTuple):
    """What one look leaves for the next."""

    totals: Totals
    unused_seconds: float | None = None
    stalled_seconds: float | None = None


def advanced(note: Note | None, now: Totals) -> Note:
    """Return the note for this look. Its times are those that the last one proves up to now."""
    if note is None:
        return Note(now)
    seconds = now.at - note.totals.at
    if seconds <= 0:  # another look has overtaken this one
        return note
    rested = [_card_has_rested(*pair, seconds) for pair in zip(note.totals.cards, now.cards)]
    if False in rested or _has_worked(note.totals, now):
        return Note(now, 0)
    if None in rested or not rested or len(now.cards) != len(note.totals.cards):
        return Note(now)
    stalled = None if note.stalled_seconds is None else note.stalled_seconds + seconds
    return Note(now, (note.unused_seconds or 0) + seconds, stalled)


def _card_has_rested(before: CardTotals, now: CardTotals, seconds: float) -> bool | None:
    """Tell whether the job has left the card unused. Return None if nothing proves it either way."""
    idle = _gain(before.idle_seconds, now.idle_seconds)
    if before.polls and now.polls:
        return _has_only_polled(before, now, seconds)
    if now.used or (now.busy_ago is not None and now.busy_ago < seconds):
        return False
    if idle is not None and abs(idle - seconds) <= _IDLE_SLACK_SECONDS:
        return True
    if idle is not None and not (before.shared or now.shared):
        return False
    return True if now.used is False and before.used is False and seconds <= MOST_SECONDS_WITHOUT_TOTALS else None


def _has_only_polled(before: CardTotals, now: CardTotals, seconds: float) -> bool | None:
    """A polling kernel keeps the card busy, so only its energy can show work in between."""
    joules = _gain(before.joules, now.joules)
    if joules is None or not (before.watts and now.watts):
        return True if seconds <= MOST_SECONDS_WITHOUT_TOTALS else None
    return 0 <= joules <= max(before.watts, now.watts) * (seconds * _POWER_SLACK + _IDLE_SLACK_SECONDS)


def _gain(before: float | None, now: float | None) -> float | None:
    return None if before is None or now is None else now - before


def _has_worked(before: Totals, now: Totals) -> bool:
    seconds, freezes = now.at - before.at, _wakes_by_freezes(before, now)
    if any(_main_has_worked(*pair, seconds, freezes) for pair in zip(before.mains, now.mains)):
        return True
    # Beside a main thread that never woke, a port serves metrics. Else it may be what the job is for.
    ticks = any(new.wakes - old.wakes > freezes for old, new in zip(before.mains, now.mains))
    traffic = sum(total - before.sockets.get(name, 0) for name, total in now.sockets.items())
    if ticks and now.accepted and (now.accepted != before.accepted or traffic):
        return True
    return now.checkpoint_bytes != before.checkpoint_bytes or _exceeds_chores(before, now, traffic)


def _main_has_worked(before: MainThread, now: MainThread, seconds: float, freezes: int) -> bool:
    wakes, cpu = now.wakes - before.wakes - freezes, now.cpu_seconds - before.cpu_seconds
    if now.moved != before.moved or now.faults - before.faults > _MAIN_FAULTS * (1 + seconds):
        return True
    if before.wait == now.wait == wait_kinds.RUNS:
        pauses = now.runnable_seconds - before.runnable_seconds < _SPINNING_SHARE * seconds - 1
        return pauses or now.spin is None or now.spin != before.spin
    may_tick = all(
        each.wait == wait_kinds.RUNS or (each.timed and each.wait != wait_kinds.PEER) for each in (before, now)
    )
    if wakes > 0 and not may_tick:
        return True
    return (
        cpu
        > max(0, wakes) * (_NAP_CPU_SECONDS if now.naps else _TICK_CPU_SECONDS)
        + freezes * _THAW_CPU_SECONDS
        + _ROUNDING_SECONDS
    )


def _exceeds_chores(before: Totals, now: Totals, traffic: int) -> bool:
    """Tell whether the rest of the job has done more than chores. A total that has fallen is a doubt."""
    gains = [
        (now.moved - before.moved + traffic, _CHORE_BYTES),
        (now.faults - before.faults, _CHORE_FAULTS),
        (now.helper_cpu_seconds - before.helper_cpu_seconds, _CHORE_CPU_SECONDS),
    ]
    if not any(card.polls for card in now.cards):  # NCCL's own threads spin while it waits
        gains.append((max(0, now.thread_cpu_seconds - before.thread_cpu_seconds), _CHORE_CPU_SECONDS))
    return not all(0 <= gain <= rate * (1 + now.at - before.at) for gain, rate in gains)


def _wakes_by_freezes(before: Totals, now: Totals) -> int:
    """Return how often snapshots have woken every thread, going by the one that has woken least."""
    gains = [now.sleepers[tid] - before.sleepers[tid] for tid in before.sleepers.keys() & now.sleepers.keys()]
    plausible = _WAKES_FOR_A_FREEZE * (2 + (now.at - before.at) / _SECONDS_BETWEEN_FREEZES)
    return min(gains) if gains and min(gains) <= plausible else 0
