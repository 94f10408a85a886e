# SPDX-License-Identifier: GPL-3.0-or-later
"""Keeping a container's tmpfs through a restart, by parking its mount on the node. Nothing is copied."""

from __future__ import annotations

import glob
import os
import re
import time

from .._linux import children, paths, state, syscalls
from .._target.container import Container
from .._target.target import LOOK_SECONDS

SHM = "/dev/shm"
TMP = "/tmp"
_MOST_NAMES = 20


class Parking:
    """The place on the node where one mount of one container waits."""

    def __init__(self, vmid: int, point: str) -> None:
        self.point = point
        self.path = f"{state.RUN_DIRECTORY}/{os.path.basename(point)}-{vmid}"

    @property
    def occupied(self) -> bool:
        return os.path.ismount(self.path)

    def in_use(self) -> list[str]:
        """Return this place's path if a mount waits there, and the paths to which earlier mounts were set aside."""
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

    def is_mounted_in(self, guest: Container) -> bool:
        parked = os.stat(self.path)
        return guest.call(lambda: os.path.samestat(parked, os.lstat(self.point)))

    def mount_in(self, guest: Container) -> tuple[list[str], int | None]:
        """Put the parked mount at its old place in the container, unless it is there already.

        Return the first names that the mount now covers, and the size of the tmpfs that it covers, if any.
        """

        def move() -> tuple[list[str], int | None]:
            parked = os.open(self.path, os.O_RDONLY)
            clone = syscalls.clone_mount(parked)
            covered = guest.mounts().mount_of(self.point)
            is_tmpfs = covered.point == self.point and covered.kind == "tmpfs"
            guest.enter(as_its_root=False)
            target = paths.open_directory(self.point)
            if os.path.samestat(os.fstat(target), os.fstat(parked)):
                return [], None
            syscalls.attach_mount(clone, target)
            return first_names(target), capacity(target) if is_tmpfs else None

        return children.call_all([move], LOOK_SECONDS)[0]

    @property
    def used_bytes(self) -> int:
        usage = os.statvfs(self.path)
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize

    def set_aside(self) -> None:
        """Make room: move any mount that waits here to another path, where its owner can still take its files."""
        if self.occupied:
            aside = state.private_directory(f"{self.path}.{time.time():.0f}")
            syscalls.bind(self.path, aside)
            self.vacate()

    def vacate(self) -> None:
        if self.occupied:
            syscalls.unmount(self.path)
            os.rmdir(self.path)


class Parkings:
    """The places on the node where one container's /dev/shm and /tmp wait."""

    def __init__(self, vmid: int) -> None:
        self.shm = Parking(vmid, SHM)
        self.tmp = Parking(vmid, TMP)
        self.all = (self.shm, self.tmp)

    @property
    def occupied(self) -> bool:
        return any(parking.occupied for parking in self.all)

    def set_aside(self) -> None:
        for parking in self.all:
            parking.set_aside()

    def vacate(self) -> None:
        for parking in self.all:
            parking.vacate()


def obstacle(guest: Container, point: str) -> str:
    """Return why the mount at `point` cannot be kept, or an empty text. We try by cloning it, and drop the clone."""
    if any(other.startswith(f"{point}/") for other in guest.mounts().by_point):
        return "something is mounted below it"

    def try_cloning() -> None:
        guest.enter(as_its_root=False)
        syscalls.clone_mount(paths.open_directory(point))

    try:
        children.call_all([try_cloning], LOOK_SECONDS)
    except OSError as error:
        return "it is a link" if isinstance(error, NotADirectoryError) else str(error)
    return ""


def first_names(directory: str | int, ignored: re.Pattern[str] | None = None) -> list[str]:
    """Return the first few names in a directory, so that the cost does not grow with the directory."""
    names = []
    with os.scandir(directory) as entries:
        for entry in entries:
            if not (ignored and ignored.fullmatch(entry.name)):
                names.append(entry.name)
            if len(names) == _MOST_NAMES:
                break
    return sorted(names)


def capacity(directory: str | int) -> int:
    """Return the size of a directory's file system, in bytes."""
    usage = os.statvfs(directory)
    return usage.f_blocks * usage.f_frsize
