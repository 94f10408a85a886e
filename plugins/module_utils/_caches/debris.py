# SPDX-License-Identifier: GPL-3.0-or-later
"""What dead jobs leave in /dev/shm. This runs inside the container's namespaces."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Collection

from .._linux.paths import open_directory
from .walk import Tally


def sweep(held: Collection[tuple[int, int]], living: Collection[int], min_age: float, *, pretend: bool) -> Tally:
    """Delete the segments that dead jobs have left, or with `pretend` only count them.

    `held` has the device and inode of each segment that is in use, and `living` the container's own pids.
    """
    tally = Tally()
    directory = open_directory("/dev/shm")
    with os.scandir(directory) as entries:
        for entry in entries:
            if not DEBRIS.fullmatch(entry.name):
                continue
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                if not stat.S_ISREG(status.st_mode):
                    continue
                if (status.st_dev, status.st_ino) in held:
                    tally.leave(entry.name, "in use")
                elif _creator(entry.name) in living:
                    tally.leave(entry.name, "its creator lives")
                # A segment on its way from one process to another has no holder.
                elif time.time() - status.st_mtime < min_age:
                    tally.leave(entry.name, "too young")
                else:
                    if not pretend:
                        os.unlink(entry.name, dir_fd=directory)
                    tally.entries += 1
                    tally.bytes += status.st_size
    return tally


def _creator(name: str) -> int | None:
    """Return the pid, as the container sees it, that a segment is named after, or None."""
    if torch := re.match(r"torch_([0-9]+)_", name):
        return int(torch[1])
    if cuda := re.match(r"cuda\.shm\.[0-9a-f]+\.([0-9a-f]+)\.", name):
        return int(cuda[1], 16)
    return None


# What dead jobs leave behind. Everything else is somebody's data.
DEBRIS = re.compile(
    r"torch_[0-9]+_[0-9]+(_[0-9]+)?|sem\.mp-[a-z0-9_]{8}|nccl-[A-Za-z0-9]{6}"
    r"|nccl-shm-(send|recv)-[0-9a-f]+(-[0-9]+){3,4}|cuda\.shm\.[0-9a-f]+\.[0-9a-f]+\.[0-9a-f]+"
)
