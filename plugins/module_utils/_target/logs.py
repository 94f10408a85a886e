# SPDX-License-Identifier: GPL-3.0-or-later
"""The end of a job's log, read with the rights of the job's user."""

from __future__ import annotations

import os
import re
import stat

from .._model.text import masked
from .files import become
from .target import Target

_MOST_BYTES, _MOST_LINES, _SECONDS = 1 << 14, 20, 2


def tail(target: Target, path: str, uid: int, hidden: tuple[str, ...] = ()) -> list[str]:
    """With secrets masked, those in `hidden` too. Nothing if it cannot be read."""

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
    return [masked(line, hidden) for line in [line for line in lines if line.strip()][-_MOST_LINES:]]
