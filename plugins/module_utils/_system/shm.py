# SPDX-License-Identifier: GPL-3.0-or-later
"""Keeping a container's /dev/shm through a restart, by parking its mount on the node. Nothing is copied."""

from __future__ import annotations

import os
import re
import time

from . import children, syscalls
from .guest import LOOK_SECONDS, Guest, System, small_file
from .state import parking_path, private_directory

# What dead jobs leave behind. Everything else is somebody's data.
DEBRIS = re.compile(
    r"torch_[0-9]+_[0-9]+(_[0-9]+)?|sem\.mp-[a-z0-9_]{8}|nccl-[A-Za-z0-9]{6}"
    r"|nccl-shm-(send|recv)-[0-9a-f]+(-[0-9]+){3,4}|cuda\.shm\.[0-9a-f]+\.[0-9a-f]+\.[0-9a-f]+"
)
_TMP_CLUTTER = re.compile(r"systemd-private-.*|\.(X11|ICE|XIM|font|Test)-unix|torchinductor_.*")
_MOST_NAMES = 20
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def open_shm() -> int:
    """/dev/shm, reached without following a link."""
    dev = os.open("/dev", _DIRECTORY)
    try:
        return os.open("shm", _DIRECTORY, dir_fd=dev)
    finally:
        os.close(dev)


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


def user_data(system: System) -> list[str]:
    """Some of the names in /dev/shm that a restart would lose."""
    mount = system.mounts().mount_of("/dev/shm")
    if mount.kind not in ("tmpfs", "ramfs") or mount.device in system.outside_devices():
        return []
    return system.call(lambda: _names("/dev/shm", DEBRIS) if os.path.isdir("/dev/shm") else [])


def obstacle(guest: Guest) -> str:
    """Why /dev/shm cannot be kept, found by cloning its mount and dropping the clone."""
    if any(point.startswith("/dev/shm/") for point in guest.mounts().by_point):
        return "something is mounted below it"

    def try_cloning() -> None:
        guest.enter(as_its_root=False)
        syscalls.clone_mount(open_shm())

    try:
        children.call_all([try_cloning], LOOK_SECONDS)
    except OSError as error:
        return "it is a link" if isinstance(error, NotADirectoryError) else str(error)
    return ""


def fresh_mount(guest: Guest) -> tuple[int, bool]:
    """The size of a booting container's own /dev/shm, and whether its fstab has a line for it."""

    def look() -> tuple[int, bool]:
        line = re.search(r"^[ \t]*[^#\s]+[ \t]+/dev/shm/?\s", small_file("/etc/fstab", 1 << 16), re.MULTILINE)
        return _size(open_shm()), bool(line)

    return guest.call(look)


def _size(directory: str | int) -> int:
    usage = os.statvfs(directory)
    return usage.f_blocks * usage.f_frsize


def doomed_tmp(guest: Guest) -> list[str]:
    """Some of the names in /tmp, if the boot will empty it."""
    in_memory = guest.mounts().mount_of("/tmp")[2:4] == ("/tmp", "tmpfs")
    systemd = guest.runs_systemd

    def look() -> list[str]:
        override = "/etc/tmpfiles.d/tmp.conf"
        rules = small_file(override if os.path.lexists(override) else "/usr/lib/tmpfiles.d/tmp.conf", 1 << 16)
        emptied = in_memory or (systemd and re.search(r"^D!? +/tmp/? ", rules, re.MULTILINE))
        return _names("/tmp", _TMP_CLUTTER) if emptied and os.path.isdir("/tmp") else []

    return guest.call(look)


class Parking:
    """The place on the node where one container's /dev/shm waits."""

    def __init__(self, vmid: int) -> None:
        self.path = parking_path(vmid)

    @property
    def occupied(self) -> bool:
        return os.path.ismount(self.path)

    def park(self, guest: Guest) -> None:
        self.set_aside()
        private_directory(self.path)

        def move() -> None:
            node = os.open("/proc/self/ns/mnt", os.O_RDONLY)
            guest.enter(as_its_root=False)
            clone = syscalls.clone_mount(open_shm())
            syscalls.setns(node, syscalls.CLONE_NEWNS)
            syscalls.attach_mount(clone, os.open(self.path, _DIRECTORY))
            syscalls.make_private(self.path)

        children.call_all([move], LOOK_SECONDS)

    def put_back(self, guest: Guest) -> tuple[list[str], int | None]:
        """Mount it on the container's /dev/shm unless it is there already. Returns the names and the size it covers."""

        def move() -> tuple[list[str], int | None]:
            parked = os.open(self.path, _DIRECTORY)
            clone = syscalls.clone_mount(parked)
            is_tmpfs = guest.mounts().mount_of("/dev/shm")[2:4] == ("/dev/shm", "tmpfs")
            guest.enter(as_its_root=False)
            target = open_shm()
            if os.path.samestat(os.fstat(target), os.fstat(parked)):
                return [], None
            syscalls.attach_mount(clone, target)
            return _names(target), _size(target) if is_tmpfs else None

        return children.call_all([move], LOOK_SECONDS)[0]

    def resize(self, size: int | None) -> None:
        if size and size != _size(self.path):
            syscalls.set_mount_option(self.path, "size", str(size))

    def drop_debris(self) -> int:
        """Once the container is down, nothing can hold it. Returns the bytes that are left."""
        with os.scandir(self.path) as entries:
            for entry in entries:
                if DEBRIS.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    os.unlink(entry.path)
        usage = os.statvfs(self.path)
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize

    def set_aside(self) -> None:
        """Make room, and keep what waits here for its owner to take."""
        if self.occupied:
            aside = private_directory(f"{self.path}.{time.time():.0f}")
            syscalls.bind(self.path, aside)
            self.vacate()

    def vacate(self) -> None:
        if self.occupied:
            syscalls.unmount(self.path)
            os.rmdir(self.path)
