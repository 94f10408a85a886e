# SPDX-License-Identifier: GPL-3.0-or-later
"""What a restart carries over: the data in /dev/shm, and the files in a /tmp that the boot would empty."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._model.text import listing
from .._request.request import RestartOptions
from .._target.container import Container
from . import parking, preflight, shm, tmp
from .parking import SHM, TMP, Parkings
from .preflight import Blocker


class Carry(NamedTuple):
    """What one restart is to keep, and what stands against that."""

    guest: Container
    parked: tuple[str, ...]  # the mount points whose mounts wait on the node
    hides_tmp: bool  # /tmp is a plain folder, and waits under another name in the container
    blockers: list[Blocker]
    warnings: list[str]

    @classmethod
    def plan(cls, guest: Container, options: RestartOptions) -> Carry:
        """Find out what the restart must keep of /dev/shm and /tmp, and what it cannot keep."""
        blockers: list[Blocker] = []
        warnings: list[str] = []

        def is_kept(point: str, data: list[str], choice: str, obstacle: Callable[[], str]) -> bool:
            """Tell whether the mount point is kept. Note a warning or a blocker if its data would be lost."""
            if choice == "discard":
                if data:
                    warnings.append(f"the restart discards {point}, which has {listing(data)}")
                return False
            why = obstacle()
            if why and data:
                cause = f"{point} has data ({listing(data, 3)}) and cannot be kept: {why}"
                blockers.append(Blocker(cause, preflight.discard_advice(point)))
            return not why

        shm_data = shm.user_data(guest)
        volatile = tmp.find_volatile(guest)
        parked = []
        hides_tmp = False
        if shm_data and is_kept(SHM, shm_data, options.shm, lambda: parking.obstacle(guest, SHM)):
            parked.append(SHM)
        if volatile and is_kept(
            TMP, volatile.user_files, options.tmp, lambda: volatile.obstacle or parking.obstacle(guest, TMP)
        ):
            if volatile.in_memory:
                parked.append(TMP)
            else:
                hides_tmp = True
        return cls(guest, tuple(parked), hides_tmp, blockers, warnings)

    def put_away(self, parkings: Parkings, note: Callable[[str, str], None]) -> None:
        """Move /dev/shm and /tmp out of the restart's way. Raise RESTART_UNSAFE if a move fails."""
        parkings.set_aside()
        point = TMP
        try:
            if self.hides_tmp:
                tmp.hide(self.guest)
                note("tmp", f"/tmp waits at {tmp.WAITING}")
            for place in parkings.all:
                if place.point in self.parked:
                    point = place.point
                    place.park(self.guest)
                    note(point.rpartition("/")[2], f"{point} is parked on the node")
        except OSError as error:
            blocker = Blocker(f"{point} could not be kept: {error}", preflight.discard_advice(point))
            raise preflight.refusal([blocker]) from None
