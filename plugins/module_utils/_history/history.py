# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's history.

It has a file for each reset that ended something, and a line in the syslog for each ended job and each restart.
"""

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
    """Store a new entry, or replace the entry at `path`, and return the entry's path."""
    now = time.time()
    path = path or _new_path(vmid, now)
    store.write(path, {"vmid": vmid, **entry})
    _prune(vmid, now, spared_path=path)
    return path


def _prune(vmid: int | None, now: float, spared_path: str) -> None:
    """Delete the container's entries that are too old or take too much room. The newest few always stay."""
    size = 0
    oldest = now - KEPT_DAYS * 24 * 3600
    for position, path in enumerate(_newest_first(vmid)):
        with contextlib.suppress(OSError):
            file = os.lstat(path)
            size += file.st_size
            if position >= ALWAYS_KEPT and path != spared_path and (size > MOST_BYTES or file.st_mtime < oldest):
                os.unlink(path)


def paths(vmid: int | None, since: float | None = None) -> list[str]:
    """Return the paths of the container's entries from the time `since` on, newest first."""
    earliest = time.strftime(_STAMP, time.gmtime(since or 0))
    return [path for path in _newest_first(vmid) if os.path.basename(path) >= earliest]


def _new_path(vmid: int | None, now: float) -> str:
    """Return a free path that is named after the time, or after the next millisecond that has no entry yet."""
    moments = (now + step / 1000 for step in itertools.count())
    names = (f"{time.strftime(_STAMP, time.gmtime(moment))}.{int(moment % 1 * 1000):03d}Z.json" for moment in moments)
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
