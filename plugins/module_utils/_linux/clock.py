# SPDX-License-Identifier: GPL-3.0-or-later
"""Deadlines, and waiting for a condition under one."""

from __future__ import annotations

import time
from collections.abc import Iterator

from .._model.processes import TICKS_PER_SECOND


class Deadline:
    """A moment that is `seconds` away, by the monotonic clock."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    @property
    def passed(self) -> bool:
        return self.left == 0

    def within(self, seconds: float) -> Deadline:
        """Return a deadline that is `seconds` away, or as far as this one if that is sooner."""
        return Deadline(min(seconds, self.left))

    def polls(self, longest_pause: float = 0.25) -> Iterator[None]:
        """Yield at once, then at growing intervals, and a last time at the deadline."""
        pause = 0.01
        yield
        while not self.passed:
            time.sleep(min(pause, self.left))
            pause = min(pause * 1.5, longest_pause)
            yield


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def ticks_at(epoch: float) -> int:
    """Convert a wall-clock time to clock ticks since boot, in which Linux gives a process's start time."""
    return int((uptime() - (time.time() - epoch)) * TICKS_PER_SECOND)
