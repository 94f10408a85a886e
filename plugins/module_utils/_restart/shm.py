# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's /dev/shm: what it has, and putting its parked mount back after a restart."""

from __future__ import annotations

import os
import re

from .._caches.debris import DEBRIS
from .._linux import children, syscalls
from .._linux.paths import open_directory
from .._target.container import Container
from .._target.files import small_file
from .._target.target import LOOK_SECONDS, Target
from .parking import SHM, Parking

_MOST_NAMES = 20


def _names(directory: str | int, ignored: re.Pattern[str] | None = None) -> list[str]:
    """The first few names, so that the cost does not grow with the directory."""
    found = []
    with os.scandir(directory) as entries:
        for entry in entries:
            if not (ignored and ignored.fullmatch(entry.name)):
                found.append(entry.name)
            if len(found) == _MOST_NAMES:
                break
    return sorted(found)


def user_data(target: Target) -> list[str]:
    """Some of the names in /dev/shm that a restart would lose."""
    mount = target.mounts().mount_of("/dev/shm")
    if mount.kind not in ("tmpfs", "ramfs") or mount.device in target.outside_devices():
        return []
    return target.call(lambda: _names("/dev/shm", DEBRIS) if os.path.isdir("/dev/shm") else [])


def fresh_mount(guest: Container) -> tuple[int, bool]:
    """The size of a booting container's own /dev/shm, and whether its fstab has a line for it."""

    def look() -> tuple[int, bool]:
        line = re.search(r"^[ \t]*[^#\s]+[ \t]+/dev/shm/?\s", small_file("/etc/fstab", 1 << 16), re.MULTILINE)
        return _size(open_directory(SHM)), bool(line)

    return guest.call(look)


def _size(directory: str | int) -> int:
    usage = os.statvfs(directory)
    return usage.f_blocks * usage.f_frsize


def put_back(parking: Parking, guest: Container) -> tuple[list[str], int | None]:
    """Mount it on the container's /dev/shm unless it is there already. Return the names and the size that it covers."""

    def move() -> tuple[list[str], int | None]:
        parked = os.open(parking.path, os.O_RDONLY)
        clone = syscalls.clone_mount(parked)
        is_tmpfs = guest.mounts().mount_of(SHM)[2:4] == (SHM, "tmpfs")
        guest.enter(as_its_root=False)
        target = open_directory(SHM)
        if os.path.samestat(os.fstat(target), os.fstat(parked)):
            return [], None
        syscalls.attach_mount(clone, target)
        return _names(target), _size(target) if is_tmpfs else None

    return children.call_all([move], LOOK_SECONDS)[0]


def resize(parking: Parking, size: int | None) -> None:
    if size and size != _size(parking.path):
        syscalls.set_mount_option(parking.path, "size", str(size))


def drop_debris(parking: Parking) -> int:
    """Delete it once the container is down, and nothing can hold it. Return the bytes that are left."""
    with os.scandir(parking.path) as entries:
        for entry in entries:
            if DEBRIS.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                os.unlink(entry.path)
    usage = os.statvfs(parking.path)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize
