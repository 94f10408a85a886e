# SPDX-License-Identifier: GPL-3.0-or-later
"""Following a path one name at a time, to learn who had a say in where it leads. This runs inside the container."""

from __future__ import annotations

import errno
import os
import posixpath
import re
import stat
from collections.abc import Callable
from typing import NamedTuple

NOBODY = 65534  # an owner from outside the container shows as this uid too
_MOST_LINKS = 40


class Trace(NamedTuple):
    """Where a path leads, and through which directories and links."""

    path: str  # without links, as far as it was followed
    complete: bool
    steered_by: int  # the first user other than root who could have planted a link on the way; else 0
    visited: list[tuple[str, os.stat_result]]


def trace(path: str, avoid: Callable[[str], bool] = lambda _: False) -> Trace:
    """Follow a path link by link. Raise OSError if it leads nowhere.

    The trace stops short of any place for which `avoid` is true, such as a mount that may hang.
    """
    ahead = path.split("/")[::-1]  # the names that are left to follow, the next one last
    here = ""
    owners: list[int] = []  # of each link on the way, and of its directory
    visited = [("/", os.lstat("/"))]
    while ahead:
        name = ahead.pop()
        if name == "..":
            here = here.rpartition("/")[0]
        if name in ("", ".", ".."):
            continue
        step = f"{here}/{name}"
        if avoid(step):
            return Trace(posixpath.join(step, *ahead[::-1]), False, _first_other_than_root(owners), visited)
        status = os.lstat(step)
        visited.append((step, status))
        if not stat.S_ISLNK(status.st_mode):
            here = step
            continue
        owners += [status.st_uid, os.lstat(here or "/").st_uid]
        if len(owners) > 2 * _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        target = os.readlink(step)
        ahead += target.split("/")[::-1]
        if target.startswith("/"):
            here = ""
    return Trace(here or "/", True, _first_other_than_root(owners), visited)


def _first_other_than_root(uids: list[int]) -> int:
    return next((uid for uid in uids if uid != 0), 0)


def only_root_can_replace(path: str) -> bool:
    """Tell whether nobody but root can change the file, or any directory or link on the way to it.

    If the module does not run as root, its own user counts as root.
    """

    def is_safe(name: str, status: os.stat_result) -> bool:
        # A file that the node owns, as NVIDIA's hook mounts them, is safe on a read-only mount.
        if status.st_uid == NOBODY and not stat.S_ISLNK(status.st_mode):
            return bool(os.statvfs(name).f_flag & os.ST_RDONLY)
        # Only the owner of its directory can replace a link, or in a sticky directory the link's own owner.
        if stat.S_ISLNK(status.st_mode):
            return status.st_uid in (0, NOBODY, os.geteuid())
        shared = status.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0))
        sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        return status.st_uid in (0, os.geteuid()) and (not shared or bool(sticky))

    return all(is_safe(name, status) for name, status in trace(path).visited)


def open_directory(path: str) -> int:
    """Open a directory without following any link: a path that was found to have no link must still have none."""
    directory = os.open("/", os.O_PATH)
    try:
        for name in re.findall("[^/]+", path):
            below = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
            os.close(directory)
            directory = below
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=directory)
    finally:
        os.close(directory)
