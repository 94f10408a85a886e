# SPDX-License-Identifier: GPL-3.0-or-later
"""A module can print nothing until it ends, so it writes its waits to a file that the controller reads."""

from __future__ import annotations

import contextlib
import os

from .._model.text import printable


def progress_path(token: str) -> str:
    return f"/tmp/cleanslate-gpu-{token}"


class Progress:
    """The progress file of one call of a module."""

    def __init__(self, token: str | None) -> None:
        self._path = progress_path(token) if token and token.isalnum() else None
        self._descriptor: int | None = None

    def show(self, line: str) -> None:
        if self._path is None:
            return
        with contextlib.suppress(OSError):  # a full /tmp must not stop a reset
            if self._descriptor is None:
                # The file is readable without become. It has only names and pids, which /proc shows to everybody.
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
            os.write(self._descriptor, f"{printable(line)}\n".encode())

    def close(self) -> None:
        if self._path and self._descriptor is not None:
            os.close(self._descriptor)
            with contextlib.suppress(OSError):
                os.unlink(self._path)
