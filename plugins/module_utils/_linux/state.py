# SPDX-License-Identifier: GPL-3.0-or-later
"""What we keep on the node: locks under /run, the journal and the history under /var/lib. Root alone reads them."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from typing import IO

from .._model.errors import Reason, Refusal
from .clock import Deadline

RUN_DIRECTORY = "/run/cleanslate-gpu"
STATE_DIRECTORY = "/var/lib/cleanslate-gpu"


def private_directory(path: str) -> str:
    """Make a directory and its missing parents for root alone, and return its path."""
    if not os.path.isdir(os.path.dirname(path)):
        private_directory(os.path.dirname(path))
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    return path


def new_file(path: str) -> IO[bytes]:
    """Open a new, empty file at the path. An earlier file is unlinked, as its writer may still have it open."""
    private_directory(os.path.dirname(path))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_path(name: str) -> str:
    return f"{RUN_DIRECTORY}/{name}.lock"


def is_flocked(path: str) -> bool:
    try:
        with open(path) as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def held_for(name: str) -> float | None:
    """Return for how many seconds somebody has held the named lock, or None if nobody holds it."""
    path = lock_path(name)
    return time.time() - os.stat(path).st_mtime if is_flocked(path) else None


@contextlib.contextmanager
def locked(name: str, deadline: Deadline, holder: str, waiting: Callable[[str], None]) -> Iterator[int]:
    """Hold the named lock, and yield its descriptor. Raise IN_PROGRESS if `holder` keeps it past the deadline.

    It is an flock, which the kernel drops with its last holder, so a module that dies leaves no lock behind.
    """
    private_directory(RUN_DIRECTORY)
    descriptor = os.open(lock_path(name), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not _try_lock(descriptor, fcntl.LOCK_EX):
            waiting(f"waiting for {holder}")
            if not any(_try_lock(descriptor, fcntl.LOCK_EX) for _poll in deadline.polls()):
                raise Refusal(Reason.IN_PROGRESS, f"{holder} has not finished", "run again when it has")
        os.utime(descriptor)  # `held_for` reads this time
        yield descriptor
    finally:
        os.close(descriptor)
