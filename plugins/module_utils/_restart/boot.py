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
    """One boot of a container. It has `parkings` only if we have started that boot."""

    def __init__(self, guest: Container, parkings: Parkings | None, warnings: list[str]) -> None:
        self.guest = guest
        self._shm = parkings.shm if parkings and parkings.shm.occupied else None
        self._tmp = parkings.tmp if parkings and parkings.tmp.occupied else None
        self._warnings = warnings
        self._first_size: int | None = None
        self._shm_is_back = False
        self._may_yet_empty_tmp = False

    def put_shm_back_early(self) -> None:
        """Put /dev/shm back as soon as the boot allows, so that the container's services find their data."""
        if self._shm is None or self._shm_is_back:
            return
        with contextlib.suppress(OSError):  # the container's /dev/shm may not exist yet
            size, in_fstab = shm.fresh_mount(self.guest)
            self._first_size = self._first_size or size
            # The boot remounts what its fstab lists, and must not do that to a mount of an earlier boot.
            if not (in_fstab and self.guest.runs_systemd and size == self._first_size):
                self.put_shm_back(self._shm)

    def put_shm_back(self, parking: Parking) -> None:
        covered, size = parking.mount_in(self.guest)
        self._shm_is_back = True
        if covered:
            self._warnings.append(f"the kept /dev/shm covers files made since the start: {listing(covered)}")
        try:
            shm.resize(parking, size)
        except OSError as error:
            self._warnings.append(f"the kept /dev/shm could not be given its new size of {size} bytes: {error}")

    def wait(self, deadline: Deadline) -> None:
        """Wait until systemd has finished the boot, or stands still. A unit that waits says nothing about the cards."""
        if not self.guest.runs_systemd:
            return
        jobs = ""
        standstill = Deadline(_STANDSTILL_SECONDS)
        next_look = Deadline(1)
        for _poll in deadline.polls(0.1):
            self.put_shm_back_early()
            if self.guest.run_program(["systemctl", "is-system-running"], _SYSTEMCTL_SECONDS).last_line in _BOOTED:
                return
            if next_look.passed:
                now = self.guest.run_program(["systemctl", "list-jobs", "--no-legend"], _SYSTEMCTL_SECONDS).output
                if now != jobs:
                    standstill = Deadline(_STANDSTILL_SECONDS)
                jobs = now
                next_look = Deadline(1)
            if standstill.passed:
                break
        self._may_yet_empty_tmp = bool(re.search(r" (systemd-tmpfiles-setup\.service|tmp\.mount) ", jobs))
        units = re.findall(r"^ *\d+ +(\S+) +\S+ +running", jobs, re.MULTILINE)
        waiting = f"it waits for {listing(units)}" if units else "its systemctl does not say why"
        self._warnings.append(f"the container has not finished booting; {waiting}")

    def put_tmp_back(self) -> None:
        """Put the kept files back into /tmp. Call this after `wait`. Raise a refusal if they have to go on waiting."""
        problem = "its boot has not got as far as /tmp"
        try:
            if not self._may_yet_empty_tmp:
                if self._tmp:
                    self._put_parked_tmp_back(self._tmp)
                if tmp.is_hidden(self.guest):
                    self._tell_of_renamed(tmp.unhide(self.guest))
                return
        except OSError as error:
            problem = str(error)
        where = f"on the node at {self._tmp.path}" if self._tmp and self._tmp.occupied else f"in {tmp.HIDEOUT}"
        raise Refusal(
            Reason.RESTART_UNSAFE,
            f"container {self.guest.vmid} runs, but the files of its /tmp are not back, and wait {where}: {problem}",
            "remove the cause and run again; or go on without them with -e gpu_reset_tmp=discard",
        )

    def _put_parked_tmp_back(self, parking: Parking) -> None:
        """Copy the parked files into the new /tmp, or failing that mount the old /tmp over it.

        A copy is better, because the boot's services may have sockets in the new /tmp.
        """
        try:
            if not parking.is_mounted_in(self.guest):
                self._tell_of_renamed(tmp.copy_back(self.guest, parking))
        except OSError as error:
            covered, _size = parking.mount_in(self.guest)
            covers = f", and covers files made since the start: {listing(covered)}" if covered else ""
            self._warnings.append(
                f"the kept /tmp could not be copied ({error}), so it is mounted on the new one{covers}"
            )
        parking.vacate()

    def _tell_of_renamed(self, renamed: list[str]) -> None:
        if renamed:
            self._warnings.append(f"what the boot had put in the place of a kept file is now {listing(renamed)}")
