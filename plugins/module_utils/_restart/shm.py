# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's /dev/shm: the data in it, its size and its debris."""

from __future__ import annotations

import os
import re

from .._caches.debris import DEBRIS
from .._linux import syscalls
from .._linux.paths import open_directory
from .._target.container import Container
from .._target.files import small_file
from .._target.target import Target
from .parking import SHM, Parking, capacity, first_names


def user_data(target: Target) -> list[str]:
    """Return some of the names in /dev/shm that a restart would lose."""
    mount = target.mounts().mount_of("/dev/shm")
    if mount.kind not in ("tmpfs", "ramfs") or mount.device in target.outside_devices():
        return []
    return target.call(lambda: first_names("/dev/shm", DEBRIS) if os.path.isdir("/dev/shm") else [])


def fresh_mount(guest: Container) -> tuple[int, bool]:
    """Return the size of a booting container's own /dev/shm, and whether its fstab has a line for that mount."""

    def look() -> tuple[int, bool]:
        line = re.search(r"^[ \t]*[^#\s]+[ \t]+/dev/shm/?\s", small_file("/etc/fstab", 1 << 16), re.MULTILINE)
        return capacity(open_directory(SHM)), bool(line)

    return guest.call(look)


def resize(parking: Parking, size: int | None) -> None:
    if size and size != capacity(parking.path):
        syscalls.set_mount_option(parking.path, "size", str(size))


def drop_debris(parking: Parking) -> int:
    """Delete the debris in a parked /dev/shm, and return the bytes that are left.

    Call this once the container is down, when nothing can hold the debris any more.
    """
    with os.scandir(parking.path) as entries:
        for entry in entries:
            if DEBRIS.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                os.unlink(entry.path)
    return parking.used_bytes
