# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's boot after our start: its systemd gets time to finish, and what we have kept goes back."""

from __future__ import annotations

import contextlib
import re

from .._linux.clock import Deadline
from .._model.errors import Reason, Refusal
from .._model.text import listing
from .._target.container import Container
from . import shm, tmp
from .parking import Parking, Parkings

_BOOTED = ("running", "degraded", "maintenance")
_STANDSTILL_SECONDS = 10
_SYSTEMCTL_SECONDS = 10


class Boot:
    """One boot of a container. It has `parkings` only if it is the one that we started."""

    def __init__(self, guest: Container, parkings: Parkings | None, warnings: list[str]) -> None:
        self.guest = guest
        self._shm = parkings.shm if parkings and parkings.shm.occupied else None
        self._tmp = parkings.tmp if parkings and parkings.tmp.occupied else None
        self._warnings = warnings
        self._first_size: int | None = None
        self._shm_is_back = False
        self._may_yet_empty_tmp = False

    def put_shm_back_early(self) -> None:
        """Do so as soon as can be, so that the container's services find their data."""
        if self._shm is None or self._shm_is_back:
            return
        with contextlib.suppress(OSError):  # its /dev/shm may not exist yet
            size, in_fstab = shm.fresh_mount(self.guest)
            self._first_size = self._first_size or size
            # The boot remounts what its fstab lists, and may not do that to a mount of an earlier boot.
            if not (in_fstab and self.guest.runs_systemd and size == self._first_size):
                self.put_shm_back(self._shm)

    def put_shm_back(self, parking: Parking) -> None:
        covered, size = shm.put_back(parking, self.guest)
        self._shm_is_back = True
        if covered:
            self._warnings.append(f"the kept /dev/shm covers files made since the start: {listing(covered)}")
        try:
            shm.resize(parking, size)
        except OSError as error:
            self._warnings.append(f"the kept /dev/shm could not be given its new size of {size} bytes: {error}")

    def wait(self, deadline: Deadline) -> None:
        """Wait until systemd has finished, or stands still. A unit that waits says nothing about the cards."""
        if not self.guest.runs_systemd:
            return
        jobs, standstill, next_look = "", Deadline(_STANDSTILL_SECONDS), Deadline(1)
        for _ in deadline.polls(0.1):
            self.put_shm_back_early()
            if self.guest.run_program(["systemctl", "is-system-running"], _SYSTEMCTL_SECONDS).last_line in _BOOTED:
                return
            if next_look.passed:
                now = self.guest.run_program(["systemctl", "list-jobs", "--no-legend"], _SYSTEMCTL_SECONDS).output
                standstill = standstill if now == jobs else Deadline(_STANDSTILL_SECONDS)
                jobs, next_look = now, Deadline(1)
            if standstill.passed:
                break
        self._may_yet_empty_tmp = bool(re.search(r" (systemd-tmpfiles-setup\.service|tmp\.mount) ", jobs))
        units = re.findall(r"^ *\d+ +(\S+) +\S+ +running", jobs, re.MULTILINE)
        waiting = f"it waits for {listing(units)}" if units else "its systemctl does not say why"
        self._warnings.append(f"the container has not finished booting; {waiting}")

    def put_tmp_back(self) -> None:
        """Do so after `wait`. Raise a refusal if the files have to go on waiting."""
        where = f"on the node at {self._tmp.path}" if self._tmp else f"at {tmp.WAITING}"
        problem = "its boot has not got as far as /tmp"
        try:
            if not self._may_yet_empty_tmp:
                if renamed := tmp.put_back(self.guest, self._tmp):
                    self._warnings.append(
                        f"what the boot had put in the place of a kept file is now {listing(renamed)}"
                    )
                return
        except OSError as error:
            problem = str(error)
        raise Refusal(
            Reason.RESTART_UNSAFE,
            f"container {self.guest.vmid} runs, but the files of its /tmp are not back: {problem}",
            f"run again; they wait {where}, and some may be in /tmp/before-restart-*",
        )
