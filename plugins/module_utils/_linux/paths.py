# SPDX-License-Identifier: GPL-3.0-or-later
"""Following a path one name at a time, to learn who had a say in where it leads. Runs inside the container."""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from collections.abc import Callable
from typing import NamedTuple

NOBODY = 65534  # also how an owner from outside the container shows
_MOST_LINKS = 40


class Trace(NamedTuple):
    """Where a path leads, and through what."""

    path: str  # with no link in it, as far as it was followed
    complete: bool
    steered_by: int  # the first user but root who could have planted one of its links; else 0
    visited: list[tuple[str, os.stat_result]]


def trace(path: str, avoid: Callable[[str], bool] = lambda _: False) -> Trace:
    """It stops short of a place to `avoid`, such as a mount that may hang. Raises OSError if the path leads nowhere."""
    ahead, here, owners, visited = path.split("/")[::-1], "", list[int](), [("/", os.lstat("/"))]
    while ahead:
        name = ahead.pop()
        if name in ("", ".", ".."):
            here = here.rpartition("/")[0] if name == ".." else here
            continue
        step = f"{here}/{name}"
        if avoid(step):
            return Trace(posixpath.join(step, *ahead[::-1]), False, next(filter(None, owners), 0), visited)
        visited.append((step, status := os.lstat(step)))
        if not stat.S_ISLNK(status.st_mode):
            here = step
            continue
        owners += [status.st_uid, os.lstat(here or "/").st_uid]
        if len(owners) > 2 * _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        target = os.readlink(step)
        ahead += target.split("/")[::-1]
        here = "" if target.startswith("/") else here
    return Trace(here or "/", True, next(filter(None, owners), 0), visited)


def only_root_can_replace(path: str) -> bool:
    """For a module that does not run as root, its own user counts as root."""

    def is_safe(name: str, status: os.stat_result) -> bool:
        if status.st_uid == NOBODY and not stat.S_ISLNK(status.st_mode):  # the node's, as NVIDIA's hook mounts them
            return bool(os.statvfs(name).f_flag & os.ST_RDONLY)
        if stat.S_ISLNK(status.st_mode):  # only its directory's owner can change it, unless that is sticky
            return status.st_uid in (0, NOBODY, os.geteuid())
        shared = status.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0))
        sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        return status.st_uid in (0, os.geteuid()) and (not shared or bool(sticky))

    return all(is_safe(*each) for each in trace(path).visited)


def open_directory(path: str) -> int:
    """A path that was found to have no link must still have none."""
    directory = os.open("/", os.O_PATH)
    try:
        for name in filter(None, path.split("/")):
            below = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
            os.close(directory)
            directory = below
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=directory)
    finally:
        os.close(directory)
