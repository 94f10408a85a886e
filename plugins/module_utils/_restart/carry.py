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
    parked: tuple[str, ...]  # the mount points that wait on the node
    hides_tmp: bool  # a folder, which waits in the container
    blockers: list[Blocker]
    warnings: list[str]

    @classmethod
    def plan(cls, guest: Container, options: RestartOptions) -> Carry:
        blockers: list[Blocker] = []
        warnings: list[str] = []

        def is_kept(point: str, data: list[str], choice: str, obstacle: Callable[[], str]) -> bool:
            if choice == "discard":
                warnings.extend([f"the restart discards {point}, which has {listing(data)}"] if data else [])
                return False
            why = obstacle()
            if why and data:
                cause = f"{point} has data ({listing(data, 3)}) and cannot be kept: {why}"
                blockers.append(Blocker(cause, preflight.discard_advice(point)))
            return not why

        data, doomed = shm.user_data(guest), tmp.doomed(guest)
        parked = [SHM] if data and is_kept(SHM, data, options.shm, lambda: parking.obstacle(guest, SHM)) else []
        if doomed and is_kept(
            TMP, doomed.user_files, options.tmp, lambda: doomed.obstacle or parking.obstacle(guest, TMP)
        ):
            parked += [TMP] if doomed.in_memory else []
            return cls(guest, tuple(parked), not doomed.in_memory, blockers, warnings)
        return cls(guest, tuple(parked), False, blockers, warnings)

    def put_away(self, parkings: Parkings, note: Callable[[str, str], None]) -> None:
        """Raise a refusal if something cannot be."""
        parkings.set_aside()
        point = TMP
        try:
            if self.hides_tmp:
                tmp.hide(self.guest)
                note("tmp", f"/tmp waits at {tmp.WAITING}")
            for place in (each for each in parkings.all if each.point in self.parked):
                point = place.point
                place.park(self.guest)
                note(point.rpartition("/")[2], f"{point} is parked on the node")
        except OSError as error:
            blocker = Blocker(f"{point} could not be kept: {error}", preflight.discard_advice(point))
            raise preflight.refusal([blocker]) from None
