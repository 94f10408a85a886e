# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's history: a file for each run that ended something, and a line in the syslog for each job and restart."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import syslog
import time
from collections.abc import Mapping
from typing import Any

from .._linux import state, store
from .._model.text import printable, shortened

KEPT_DAYS = 90
ALWAYS_KEPT = 20
MOST_BYTES = 64 << 20  # for each container
_NAME = re.compile(r"\d{8}T\d{6}\.\d{3}Z\.json")
_STAMP = "%Y%m%dT%H%M%S"


def write(vmid: int | None, entry: Mapping[str, Any], path: str | None = None) -> str:
    """Store a new entry, or replace the one at `path`. Return its path."""
    now = time.time()
    path = path or _new_path(vmid, now)
    store.write(path, {"vmid": vmid, **entry})
    size, oldest = 0, now - KEPT_DAYS * 24 * 3600
    for position, each in enumerate(_newest_first(vmid)):
        with contextlib.suppress(OSError):
            file = os.lstat(each)
            size += file.st_size
            if position >= ALWAYS_KEPT and each != path and (size > MOST_BYTES or file.st_mtime < oldest):
                os.unlink(each)
    return path


def paths(vmid: int | None, since: float | None = None) -> list[str]:
    """Return the files of the entries, newest first."""
    earliest = time.strftime(_STAMP, time.gmtime(since or 0))
    return [path for path in _newest_first(vmid) if os.path.basename(path) >= earliest]


def _new_path(vmid: int | None, now: float) -> str:
    moments = (now + step / 1000 for step in itertools.count())
    names = (f"{time.strftime(_STAMP, time.gmtime(at))}.{int(at % 1 * 1000):03d}Z.json" for at in moments)
    return next(path for name in names if not os.path.exists(path := f"{_directory(vmid)}/{name}"))


def log(line: str) -> None:
    syslog.openlog("cleanslate-gpu", 0, syslog.LOG_DAEMON)
    syslog.syslog(syslog.LOG_NOTICE, shortened(printable(line), 900))


def _directory(vmid: int | None) -> str:
    return f"{state.STATE_DIRECTORY}/history/{vmid or 'local'}"


def _newest_first(vmid: int | None) -> list[str]:
    directory = _directory(vmid)
    names = os.listdir(directory) if os.path.isdir(directory) else []
    return [f"{directory}/{name}" for name in sorted(filter(_NAME.fullmatch, names), reverse=True)]
