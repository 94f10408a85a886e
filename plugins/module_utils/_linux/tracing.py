# SPDX-License-Identifier: GPL-3.0-or-later
"""Holding processes as a debugger would. Unlike SIGSTOP, that ends with us, however we end."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence
from typing import NamedTuple

from .._model.processes import Process
from . import children, procfs, syscalls
from .clock import Deadline
from .signals import is_alive

_CONTINUE, _SEIZE, _INTERRUPT, _LISTEN = 7, 0x4206, 0x4207, 0x4208
_ALL_THREADS = 0x40000000
_LOOK_SECONDS = 0.05
_BEGIN_SECONDS = 5


class Guard(NamedTuple):
    """What a tracer does if we die: it kills the frozen processes if all `awaited` ones exit within that time."""

    awaited: Sequence[Process]
    seconds: float


class Tracer:
    """While it lasts, no parent learns of a traced process's exit. With `freeze`, their main threads stand still.

    A process that cannot be traced, as under somebody's debugger, just runs on and is in `missed`.
    """

    def __init__(self, processes: Sequence[Process], *, freeze: bool = False, guard: Guard | None = None) -> None:
        self._tracer = 0
        self.missed: list[Process] = []
        if not processes:
            return
        begun, begins = os.pipe()
        parent = os.getpid()
        self._tracer = os.fork()
        if self._tracer == 0:
            try:
                if guard is None:
                    syscalls.die_with_parent()
                children.keep_only([begins])
                traced = _trace(processes, begins, parent, freeze=freeze)
                if guard:
                    _stand_guard(traced, guard)
            finally:
                os._exit(0)
        os.close(begins)
        children.readable([begun], _BEGIN_SECONDS)
        os.close(begun)
        tracers = {each.pid: procfs.fields(f"/proc/{each.pid}/status").get("TracerPid") for each in processes}
        self.missed = [each for each in processes if tracers[each.pid] not in (None, str(self._tracer))]

    def close(self) -> None:
        if self._tracer:
            os.kill(self._tracer, signal.SIGKILL)
            os.waitpid(self._tracer, 0)
            self._tracer = 0


def _trace(processes: Sequence[Process], begins: int, parent: int, *, freeze: bool) -> set[int]:
    """Trace the processes for as long as `parent` lives, and return the pids of those that could be traced."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    same = (each.pid for each in processes if (now := procfs.stat(each.pid)) and now.start == each.start)
    traced = {pid for pid in same if syscalls.ptrace(_SEIZE, pid)}
    if freeze:
        for pid in traced:
            syscalls.ptrace(_INTERRUPT, pid)
    os.close(begins)
    while os.getppid() == parent:
        signal.sigtimedwait({signal.SIGCHLD}, _LOOK_SECONDS)
        if not freeze:
            for pid in traced:
                _pass_on(pid)
    return traced


def _stand_guard(traced: set[int], guard: Guard) -> None:
    for _ in Deadline(guard.seconds).polls():
        if not any(map(is_alive, guard.awaited)):
            for pid in traced:  # a traced process keeps its pid until its tracer has gone
                os.kill(pid, signal.SIGKILL)
            return


def _pass_on(pid: int) -> None:
    """A traced thread stops at each signal. Left unreaped, that signal is delivered even if we die here."""
    with contextlib.suppress(ChildProcessError):
        stop = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT | _ALL_THREADS)
        if stop:
            event, number = divmod(stop.si_status, 256)
            stopped_by_job_control = event and number != signal.SIGTRAP
            syscalls.ptrace(_LISTEN if stopped_by_job_control else _CONTINUE, pid, 0 if event else number)
