# SPDX-License-Identifier: GPL-3.0-or-later
"""Watching over a module while it runs: its waits are shown, and a connection that has gone silent is given up."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ...module_utils._linux.progress import progress_path
from .._output.terminal import show

_LOOK_SECONDS = 1.5
_SECONDS_PER_HOST = 0.3  # so that a fleet's looks do not slow its work
_LONGEST_PAUSE = 30
_TICK = 0.1
_SILENT_TIMEOUTS = 6  # of Ansible's connection timeout, which is 10 s unless set
_CAN_RUN_TWO_COMMANDS = ("ssh", "local")


class _Silence(BaseException):
    """The connection has gone silent. This is no Exception, or the connection would run the module again."""


@contextlib.contextmanager
def watched(connection: Any, hosts: int) -> Iterator[str | None]:
    """Yield the token that names the module's progress file, or None if this connection cannot look meanwhile."""
    if connection.transport not in _CAN_RUN_TWO_COMMANDS:
        yield None
        return
    watch = _Watch(connection, min(_LOOK_SECONDS + hosts * _SECONDS_PER_HOST, _LONGEST_PAUSE))

    def give_up(*_: object) -> None:
        if not watch.finished.is_set():
            raise _Silence

    signal.signal(signal.SIGUSR1, give_up)
    for job in (watch.relay, watch.guard):
        _in_thread(job)
    try:
        yield watch.token
    except _Silence:
        watch.finished.set()
        _hang_up()
        raise AnsibleConnectionFailure(f"the connection has been silent for {watch.patience:g} s") from None
    finally:
        watch.finished.set()


class _Watch:
    """The two threads beside one module run."""

    def __init__(self, connection: Any, pause: float) -> None:
        self.token = secrets.token_hex(12)
        self.finished = threading.Event()
        self.patience = _SILENT_TIMEOUTS * connection.get_option("timeout") if connection.transport == "ssh" else 0
        self._connection = copy.copy(connection)  # a connection keeps the state of the command that it is running
        self._pause = pause
        self._asked: float | None = None
        self._parent = os.getppid()

    def relay(self) -> None:
        """Show each new line of the module's progress file."""
        count = 0
        while not self.finished.wait(self._pause):
            self._asked = time.monotonic()
            try:
                _status, output, _errors = self._connection.exec_command(
                    f"cat {progress_path(self.token)}", sudoable=False
                )
            except (AnsibleError, OSError):
                return  # the module's own call reports it
            finally:
                self._asked = None
            lines = output.decode(errors="replace").split("\n")[:-1]
            for line in lines[count:]:
                show(line)
            count = max(count, len(lines))

    def guard(self) -> None:
        """End the task if Ansible itself has gone, and interrupt it if the node has stopped answering."""
        while not self.finished.wait(_TICK):
            if os.getppid() != self._parent:  # as when AWX cancels a job: the node must learn that nobody waits
                os.kill(os.getpid(), signal.SIGTERM)  # as Ansible ends a task, which takes its ssh clients along
                return
            if self.patience and (asked := self._asked) and time.monotonic() - asked > self.patience:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
                return


def _in_thread(job: Callable[[], None]) -> None:
    threading.Thread(target=contextvars.copy_context().run, args=(job,), daemon=True).start()


def _hang_up() -> None:
    """End this task's ssh clients, where Ansible has given the task a process group of its own."""
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGUSR1)  # which we catch, and they do not
