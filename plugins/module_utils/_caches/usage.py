# SPDX-License-Identifier: GPL-3.0-or-later
"""Who uses a cache or a /dev/shm file. We ask all of the machine's processes, because a mount may be shared."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .._linux import procfs, syscalls
from .._linux.mounts import Location, MountTable
from .._linux.reading import read_each
from .._model.processes import Process
from . import places


@dataclass(frozen=True)
class Footprint:
    """What one process holds, and which caches it would turn to."""

    process: Process
    uid: int | None
    mounts: MountTable
    held: frozenset[Location]
    inodes: frozenset[tuple[int, int]]  # the device and inode of each file that it holds under a /dev/shm
    expected: tuple[Location, ...] | None  # the caches that it would use; None if its environment is unknown

    def use_of(self, cache: Location, owner: int | None) -> str:
        """Return the words for how the process uses the cache, or an empty text if it does not."""
        if any(cache.holds(location) for location in self.held):
            return "has files open in it"
        # A compiled GPU job holds nothing open, and breaks at its next compile if the cache has gone.
        if not _compiles(self.process) or not self.mounts.reaches(cache):
            return ""
        if self.expected is None:
            return "runs torch and does not show which cache it uses"
        if any(cache.holds(location) for location in self.expected):
            return "runs torch with this cache"
        return "runs torch as the cache's owner" if owner is not None and self.uid == owner else ""


def footprints(processes: Iterable[Process]) -> list[Footprint]:
    by_pid = {process.pid: process for process in processes}
    tables: dict[tuple[str, str], MountTable] = {}
    readable, hung = read_each(by_pid, lambda pid: _footprint(by_pid[pid], tables))
    blind = [Footprint(by_pid[pid], None, MountTable.of(pid), frozenset(), frozenset(), None) for pid in hung]
    return [*readable.values(), *blind]


def _compiles(process: Process) -> bool:
    return process.torch or bool(process.mapped)


def _footprint(process: Process, tables: dict[tuple[str, str], MountTable]) -> Footprint:
    base = f"/proc/{process.thread}"
    root = procfs.link(f"{base}/root")
    view = (procfs.link(f"{base}/ns/mnt"), root)
    if view not in tables:
        tables[view] = MountTable.of(process.thread)
    mounts = tables[view]

    def own_path(path: str) -> str:
        """Return a path as the process sees it.

        /proc shows us a chrooted process's paths from above its root, but its mounts from within.
        """
        return path.removeprefix(root.rstrip("/")) or "/"

    cwd = procfs.link(f"{base}/cwd")
    paths, inodes = _files_of(process)
    paths |= {cwd} - {""}
    # A file that is already deleted loses nothing by a purge.
    held = frozenset(mounts.locate(own_path(path)) for path in paths if not path.endswith(" (deleted)"))
    variables: Mapping[str, str] = {}
    if _compiles(process) and not process.unreadable:
        variables = procfs.environment(process.thread)
    wanted = (place for place in places.of_environment(variables, own_path(cwd)) if place.kind != places.TEMPORARY)
    expected = tuple(mounts.locate(place.path) for place in wanted) if variables else None
    return Footprint(process, procfs.uid(process.pid), mounts, held, frozenset(inodes), expected)


def _files_of(process: Process) -> tuple[set[str], set[tuple[int, int]]]:
    """Return the paths that the process has open or mapped, and the device and inode of those under a /dev/shm."""
    paths = set()
    inodes = set()
    for link, path in procfs.open_paths(process.thread):
        paths.add(path)
        if "/shm/" in path and (file := syscalls.identify(link)):
            inodes.add((os.makedev(file.dev_major, file.dev_minor), file.inode))
    maps = "" if process.unreadable else procfs.text(f"/proc/{process.thread}/maps")
    for line in maps.split("\n"):
        slash = line.find("/")
        if slash > 0:
            paths.add(line[slash:])
            if "/shm/" in line:  # a live semaphore shows under another name: only the inode matches
                device, inode = line.split()[3:5]
                inodes.add((os.makedev(*(int(part, 16) for part in device.split(":"))), int(inode)))
    return paths, inodes
