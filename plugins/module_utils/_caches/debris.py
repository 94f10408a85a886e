# SPDX-License-Identifier: GPL-3.0-or-later
"""What dead jobs leave in /dev/shm. Runs inside the container's namespaces."""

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
                elif time.time() - status.st_mtime < min_age:  # on its way between processes, it has no holder
                    tally.leave(entry.name, "too young")
                else:
                    if not pretend:
                        os.unlink(entry.name, dir_fd=directory)
                    tally.entries += 1
                    tally.bytes += status.st_size
    return tally


def _creator(name: str) -> int | None:
    """The container's pid that a segment is named after."""
    match = re.match(r"torch_([0-9]+)_|cuda\.shm\.[0-9a-f]+\.([0-9a-f]+)\.", name)
    return None if match is None else int(match[1]) if match[1] else int(match[2], 16)


# What dead jobs leave behind. Everything else is somebody's data.
DEBRIS = re.compile(
    r"torch_[0-9]+_[0-9]+(_[0-9]+)?|sem\.mp-[a-z0-9_]{8}|nccl-[A-Za-z0-9]{6}"
    r"|nccl-shm-(send|recv)-[0-9a-f]+(-[0-9]+){3,4}|cuda\.shm\.[0-9a-f]+\.[0-9a-f]+\.[0-9a-f]+"
)
