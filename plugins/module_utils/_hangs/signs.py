# SPDX-License-Identifier: GPL-3.0-or-later
"""What a short watch of a job shows. These are plain values, which the evidence keeps. None is a missing sign."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._model.cards import Gauge


class Thread(NamedTuple):
    """One thread, over the watch."""

    name: str
    wait: str
    main: bool = False
    cpu: float = 0  # its share of one core
    wakes: int = 0
    faults: int = 0
    asleep: float | None = None  # seconds since it last ran
    # The outermost and the innermost Python file outside the standard library; both empty for a native thread.
    files: tuple[str, str] | None = None
    timed: bool = False  # its wait has a time limit
    naps: bool = False  # it is in a plain sleep
    listens: bool = False  # a new connection would end its wait


class Member(NamedTuple):
    """One process of the job."""

    threads: tuple[Thread, ...]
    holder: bool = False
    helper: bool = False  # known to do nothing unless the job asks it to
    kernel: bool | None = False  # one of its kernels is on a card
    moved: int = 0  # bytes read and written, in a second
    new: bool = False  # it began during the watch
    takes_signals: bool = False  # it has a handler by which it may be told to go on
    rank: bool = False


class Signs(NamedTuple):
    """All that one watch shows of a job."""

    seconds: float
    members: tuple[Member, ...]
    gauges: tuple[Gauge, ...]
    ranks: int = 1
    ranks_elsewhere: int = 0
    log_silence: float | None = None
    ranks_gone: int = 0  # of a run that is all on this machine
    in_collective: bool = False  # its kernels are proven to be NCCL's, waiting for a rank


def plain(value: Any) -> Any:
    """Return the signs as plain data for JSON, without the fields that are at their default."""
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        return {key: plain(item) for key, item in value._asdict().items() if item != defaults.get(key, ())}
    return [plain(item) for item in value] if isinstance(value, tuple) else value
