# SPDX-License-Identifier: GPL-3.0-or-later
"""Mount tables, which let a path in one container be compared with a path in another."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from . import procfs

_NETWORK = re.compile(r"nfs\d?|cifs|smb3|ceph|glusterfs|lustre|gpfs|beegfs|wekafs|afs|autofs|9p|virtiofs|fuse(\..*)?")


class Mount(NamedTuple):
    """One line of /proc/PID/mountinfo."""

    device: str
    root: str  # the directory of the file system that is mounted
    point: str
    kind: str
    upper: str = ""  # for an overlay, the directory that receives what is written to the mount

    @property
    def remote(self) -> bool:
        """Tell whether the file system may have users on other machines. Any FUSE mount may have."""
        return bool(_NETWORK.fullmatch(self.kind))


class Location(NamedTuple):
    """A path from the top of its file system, which is the same through every mount of that file system."""

    device: str
    path: str

    def holds(self, other: Location) -> bool:
        """Tell whether `other` is this location or lies below it."""
        return self.device == other.device and is_within(other.path, self.path)


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


@dataclass(frozen=True)
class MountTable:
    """The mounts that one process sees."""

    by_point: dict[str, Mount]

    @classmethod
    def parse(cls, mountinfo: str) -> MountTable:
        def unescaped(word: str) -> str:
            return re.sub(r"\\([0-3][0-7]{2})", lambda match: chr(int(match.group(1), 8)), word)

        rows = re.findall(
            r"^\d+ \d+ (\S+) ([^ \n]+) (/[^ \n]*) .*? - (\S+)(?:.*,upperdir=([^,\n]+))?", mountinfo, re.MULTILINE
        )
        mounts = (Mount(*map(unescaped, row)) for row in rows)
        return cls({mount.point: mount for mount in mounts})  # a later mount covers an earlier one

    @classmethod
    def of(cls, pid: int | str) -> MountTable:
        return cls.parse(procfs.text(f"/proc/{pid}/mountinfo"))

    def mount_of(self, path: str) -> Mount:
        """Return the innermost mount that contains the path."""
        while path not in self.by_point and path != "/":
            path = path.rpartition("/")[0] or "/"
        return self.by_point.get(path, Mount("", "/", "/", ""))

    def locate(self, path: str) -> Location:
        mount = self.mount_of(path)
        below = path[len(mount.point) :].strip("/")
        return Location(mount.device, f"{mount.root.rstrip('/')}/{below}" if below else mount.root)

    def translated(self, path: str, other: MountTable) -> str | None:
        """Return our name for a `path` of the `other` mount namespace, such as a Docker container's.

        Return None if no path of ours leads to that file.
        """
        location = other.locate(path)
        upper = other.mount_of(path).upper
        for mount in sorted(self.by_point.values(), key=lambda mount: len(mount.point)):
            if Location(mount.device, mount.root).holds(location):
                our_path = f"{mount.point.rstrip('/')}/{location.path[len(mount.root) :].strip('/')}"
                # We avoid a path through a Docker container's overlay, which goes when that container stops.
                if self.locate(our_path) == location and (our_path == path or not upper):
                    return our_path
        return upper + location.path if upper else None

    def reaches(self, location: Location) -> bool:
        """Tell whether some mount in this table shows the location, or a part of it."""
        roots = (Location(mount.device, mount.root) for mount in self.by_point.values())
        return any(root.holds(location) or location.holds(root) for root in roots)
