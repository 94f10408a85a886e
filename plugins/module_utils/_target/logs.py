# SPDX-License-Identifier: GPL-3.0-or-later
"""The end of a job's log, read and written with the rights of the job's user."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from typing import NamedTuple

from .._model.text import masked, printable
from .files import become
from .target import Target

TAIL_LINES = 20
_MOST_BYTES = 1 << 16
_SECONDS = 2


class Log(NamedTuple):
    """A job's log, and the user as whom it is read and written."""

    path: str
    uid: int
    inode: int | None  # in the job's own view, which may be a Docker container's


def append(target: Target, log: Log, line: str) -> None:
    """Add a line to the log, if its path still leads to the same file and its user may write that file."""

    def write() -> None:
        become(log.uid)
        status = os.stat(log.path)
        if stat.S_ISREG(status.st_mode) and status.st_ino == log.inode:
            with open(os.open(log.path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK), "ab") as file:
                if os.path.samestat(status, os.fstat(file.fileno())):
                    file.write(f"\n{printable(line)}\n".encode())

    with contextlib.suppress(OSError):
        target.call(write, _SECONDS)


def is_older(target: Target, path: str, other_path: str, uid: int) -> bool:
    """Tell whether the file at `path` was last written before the other. Return False if either cannot be read."""

    def compare() -> bool:
        become(uid)
        return os.stat(path).st_mtime_ns < os.stat(other_path).st_mtime_ns

    try:
        return target.call(compare, _SECONDS)
    except OSError:
        return False


def tail(target: Target, path: str, uid: int, hidden: tuple[str, ...] = (), most_lines: int = TAIL_LINES) -> list[str]:
    """Return the last lines of a log, read as the user `uid`, or no lines if it cannot be read.

    Whatever looks like a secret is masked, and so is each text in `hidden`.
    """

    def read() -> bytes:
        become(uid)
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _MOST_BYTES))
            data = file.read(_MOST_BYTES)
        # A cut line could begin in the middle of a secret.
        return re.sub(rb"^[^\r\n]*", b"", data) if start else data

    try:
        text = target.call(read, _SECONDS).decode(errors="replace")
    except OSError:
        return []
    # A progress bar draws itself anew after each carriage return.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    written_lines = [line for line in lines if line.strip()]
    return [masked(line, hidden) for line in written_lines[-most_lines:]]
