# SPDX-License-Identifier: GPL-3.0-or-later
"""The one way in which our files on the node are read and written. Root alone may read them.

A file of a newer format is refused by name. A damaged file counts as missing, and the module warns of it.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .._model.errors import Reason, Refusal
from . import procfs, state

T = TypeVar("T")
_ROOM_BYTES = 1 << 20

damaged: set[str] = set()  # the paths that this module has found to be damaged


def read(path: str, parse: Callable[[dict[str, Any]], T], newest_format: int = 1) -> T | None:
    """Return what `parse` makes of the file's content, or None if the file is missing or damaged."""
    content = procfs.read(path)
    if not content:
        return None
    try:
        stored = json.loads(content)
        if stored.get("format", 0) <= newest_format:
            return parse(stored)
    except (ValueError, TypeError, KeyError, AttributeError, IndexError):
        damaged.add(path)
        return None
    message = f"{path} has format {stored['format']}, of a newer release"
    raise Refusal(Reason.CANNOT_VERIFY, message, "upgrade the collection, or remove that file")


def write(path: str, content: Mapping[str, Any], file_format: int = 1, *, synced: bool = False) -> None:
    """Replace the file in one step, so that a reader never sees half of it."""
    draft = f"{path}.draft"
    try:
        with state.new_file(draft) as file:
            file.write(json.dumps({**content, "format": file_format}).encode())
            if synced:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        remove(draft)
        raise


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def require_room() -> None:
    """Refuse if the node has no room for our files."""
    for our_directory in (state.RUN_DIRECTORY, state.STATE_DIRECTORY):
        directory = next(parent for parent in Path(our_directory).parents if parent.is_dir())
        usage = os.statvfs(directory)
        if usage.f_blocks and usage.f_bfree * usage.f_frsize < _ROOM_BYTES:
            message = f"{directory} of {os.uname().nodename} is full, so a run's record and claims cannot be written"
            raise Refusal(Reason.CANNOT_VERIFY, message, f"make room there; see df {directory}")
