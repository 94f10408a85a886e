# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's boot after our start: its /dev/shm goes back, and its systemd gets time to finish."""

from __future__ import annotations

import re

from .._core.text import listing
from .._system import shm
from .._system.clock import Deadline
from .._system.guest import Guest

_BOOTED = ("running", "degraded", "maintenance")
_STANDSTILL_SECONDS = 10
_SYSTEMCTL_SECONDS = 10


class Boot:
    def __init__(self, guest: Guest, parking: shm.Parking, warnings: list[str]) -> None:
        self.guest = guest
        self._parking = parking
        self._warnings = warnings
        self._first_size: int | None = None
        self._is_back = False

    def put_back_early(self) -> None:
        """As soon as can be, so that the container's services find their data."""
        if self._is_back or not self._parking.occupied:
            return
        try:
            size, in_fstab = shm.fresh_mount(self.guest)
            self._first_size = self._first_size or size
            # The boot remounts what its fstab lists, and may not do that to a mount of an earlier boot.
            if not (in_fstab and self.guest.runs_systemd and size == self._first_size):
                self.put_back()
        except OSError:  # its /dev/shm may not exist yet
            return

    def put_back(self) -> None:
        covered, size = self._parking.put_back(self.guest)
        self._is_back = True
        if covered:
            self._warnings.append(f"the kept /dev/shm covers files made since the start: {listing(covered)}")
        try:
            self._parking.resize(size)
        except OSError as error:
            self._warnings.append(f"the kept /dev/shm could not be given its new size of {size} bytes: {error}")

    def wait(self, deadline: Deadline) -> None:
        """A unit that waits, as for an address that never comes, says nothing about the cards."""
        jobs, standstill, next_look = "", Deadline(_STANDSTILL_SECONDS), Deadline(1)
        for _ in deadline.polls(0.1) if self.guest.runs_systemd else ():
            self.put_back_early()
            if self.guest.run_program(["systemctl", "is-system-running"], _SYSTEMCTL_SECONDS).last_line in _BOOTED:
                return
            if next_look.passed:
                now = self.guest.run_program(["systemctl", "list-jobs", "--no-legend"], _SYSTEMCTL_SECONDS).output
                standstill = standstill if now == jobs else Deadline(_STANDSTILL_SECONDS)
                jobs, next_look = now, Deadline(1)
            if standstill.passed or deadline.passed:
                units = re.findall(r"^ *\d+ +(\S+) +\S+ +running", jobs, re.MULTILINE)
                waiting = f"it waits for {listing(units)}" if units else "its systemctl does not say why"
                self._warnings.append(f"the container has not finished booting; {waiting}")
                return
