# SPDX-License-Identifier: GPL-3.0-or-later
"""What dead jobs leave in /dev/shm. Runs inside the container's namespaces."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Collection

from .._system.shm import DEBRIS, open_shm
from .walk import Tally


def sweep(held: Collection[tuple[int, int]], min_age: float, *, pretend: bool) -> Tally:
    tally = Tally()
    directory = open_shm()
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
                elif time.time() - status.st_mtime < min_age:  # on its way between processes, it has no holder
                    tally.leave(entry.name, "too young")
                else:
                    if not pretend:
                        os.unlink(entry.name, dir_fd=directory)
                    tally.entries += 1
                    tally.bytes += status.st_size
    return tally
