# SPDX-License-Identifier: GPL-3.0-or-later
"""Showing a module's waits while it runs, by reading the file that it writes them to."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import secrets
import threading
from collections.abc import Iterator
from typing import Any

from ansible.errors import AnsibleError

from ..module_utils._system.progress import progress_path
from ._terminal import show

_LOOK_SECONDS = 1.5
_SECONDS_PER_HOST = 0.3  # so that a fleet's looks do not slow its work
_CAN_RUN_TWO_COMMANDS = ("ssh", "local")


@contextlib.contextmanager
def shown(connection: Any, hosts: int, *, wanted: bool) -> Iterator[str | None]:
    """Yields the token that names the file, or None if this connection cannot look meanwhile."""
    if not wanted or connection.transport not in _CAN_RUN_TWO_COMMANDS:
        yield None
        return
    token, finished = secrets.token_hex(12), threading.Event()
    second = copy.copy(connection)  # a connection keeps the state of the command that it is running

    def relay() -> None:
        count, pause = 0, _LOOK_SECONDS + hosts * _SECONDS_PER_HOST
        while not finished.wait(pause):
            try:
                _, output, _ = second.exec_command(f"cat {progress_path(token)}", sudoable=False)
            except (AnsibleError, OSError):
                return  # the module's own call reports it
            lines = output.decode(errors="replace").split("\n")[:-1]
            for line in lines[count:]:
                show(line)
            count = max(count, len(lines))

    threading.Thread(target=contextvars.copy_context().run, args=(relay,), daemon=True).start()
    try:
        yield token
    finally:
        finished.set()
