# SPDX-License-Identifier: GPL-3.0-or-later
"""Keeping a container's tmpfs through a restart, by parking its mount on the node. Nothing is copied."""

from __future__ import annotations

import glob
import os
import time

from .._linux import children, paths, state, syscalls
from .._target.container import Container
from .._target.target import LOOK_SECONDS

SHM, TMP = "/dev/shm", "/tmp"


class Parking:
    """The place on the node where one mount of one container waits."""

    def __init__(self, vmid: int, point: str) -> None:
        self.point = point
        self.path = f"{state.RUN_DIRECTORY}/{os.path.basename(point)}-{vmid}"

    @property
    def occupied(self) -> bool:
        return os.path.ismount(self.path)

    def in_use(self) -> list[str]:
        """Return this place if it is taken, and those to which earlier mounts were set aside."""
        return list(filter(os.path.ismount, (self.path, *sorted(glob.glob(f"{self.path}.*")))))

    def park(self, guest: Container) -> None:
        self.set_aside()
        state.private_directory(self.path)

        def move() -> None:
            node = os.open("/proc/self/ns/mnt", os.O_RDONLY)
            guest.enter(as_its_root=False)
            clone = syscalls.clone_mount(paths.open_directory(self.point))
            syscalls.setns(node, syscalls.CLONE_NEWNS)
            syscalls.attach_mount(clone, os.open(self.path, os.O_RDONLY))
            syscalls.make_private(self.path)

        children.call_all([move], LOOK_SECONDS)

    def set_aside(self) -> None:
        """Make room, and keep what waits here for its owner to take."""
        if self.occupied:
            aside = state.private_directory(f"{self.path}.{time.time():.0f}")
            syscalls.bind(self.path, aside)
            self.vacate()

    def vacate(self) -> None:
        if self.occupied:
            syscalls.unmount(self.path)
            os.rmdir(self.path)


class Parkings:
    """All of one container's."""

    def __init__(self, vmid: int) -> None:
        self.all = self.shm, self.tmp = Parking(vmid, SHM), Parking(vmid, TMP)

    @property
    def occupied(self) -> bool:
        return any(each.occupied for each in self.all)

    def set_aside(self) -> None:
        for parking in self.all:
            parking.set_aside()

    def vacate(self) -> None:
        for parking in self.all:
            parking.vacate()


def obstacle(guest: Container, point: str) -> str:
    """Return why the mount cannot be kept, found by cloning it and dropping the clone."""
    if any(each.startswith(f"{point}/") for each in guest.mounts().by_point):
        return "something is mounted below it"

    def try_cloning() -> None:
        guest.enter(as_its_root=False)
        syscalls.clone_mount(paths.open_directory(point))

    try:
        children.call_all([try_cloning], LOOK_SECONDS)
    except OSError as error:
        return "it is a link" if isinstance(error, NotADirectoryError) else str(error)
    return ""
