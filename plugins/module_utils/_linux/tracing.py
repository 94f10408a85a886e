# SPDX-License-Identifier: GPL-3.0-or-later
"""Holding processes as a debugger would. Unlike SIGSTOP, such a hold ends when our module ends, however it ends."""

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

_CONTINUE = 7
_SEIZE = 0x4206
_INTERRUPT = 0x4207
_LISTEN = 0x4208
_ALL_THREADS = 0x40000000
_LOOK_SECONDS = 0.05
_BEGIN_SECONDS = 5


class Guard(NamedTuple):
    """What a tracer does if our module dies.

    It kills the frozen processes if all the `awaited` processes exit within `seconds`.
    """

    awaited: Sequence[Process]
    seconds: float


class Tracer:
    """A child that traces processes. While it lasts, no parent learns of a traced process's exit.

    With `freeze`, the main threads of the traced processes stand still. A process that cannot be traced, as under
    somebody's debugger, just runs on and is listed in `missed`.
    """

    def __init__(self, processes: Sequence[Process], *, freeze: bool = False, guard: Guard | None = None) -> None:
        self._tracer = 0
        self.missed: list[Process] = []
        if not processes:
            return
        ready_reader, ready_writer = os.pipe()
        parent = os.getpid()
        self._tracer = os.fork()
        if self._tracer == 0:
            try:
                if guard is None:
                    syscalls.die_with_parent()
                children.drop_descriptors_but([ready_writer])
                traced = _trace(processes, ready_writer, parent, freeze=freeze)
                if guard:
                    _stand_guard(traced, guard)
            finally:
                os._exit(0)
        os.close(ready_writer)
        children.readable([ready_reader], _BEGIN_SECONDS)
        os.close(ready_reader)
        self.missed = [process for process in processes if self._has_missed(process)]

    def _has_missed(self, process: Process) -> bool:
        tracer = procfs.fields(f"/proc/{process.pid}/status").get("TracerPid")
        return tracer not in (None, str(self._tracer))

    def close(self) -> None:
        if self._tracer:
            os.kill(self._tracer, signal.SIGKILL)
            os.waitpid(self._tracer, 0)
            self._tracer = 0


def _trace(processes: Sequence[Process], ready_writer: int, parent: int, *, freeze: bool) -> set[int]:
    """Trace the processes for as long as `parent` lives, and return the pids of those that could be traced.

    Closing `ready_writer` tells the parent that the tracing has begun.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    unchanged = (
        process.pid for process in processes if (now := procfs.stat(process.pid)) and now.start == process.start
    )
    traced = {pid for pid in unchanged if syscalls.ptrace(_SEIZE, pid)}
    if freeze:
        for pid in traced:
            syscalls.ptrace(_INTERRUPT, pid)
    os.close(ready_writer)
    while os.getppid() == parent:
        signal.sigtimedwait({signal.SIGCHLD}, _LOOK_SECONDS)
        if not freeze:
            for pid in traced:
                _pass_on(pid)
    return traced


def _stand_guard(traced: set[int], guard: Guard) -> None:
    """Kill the traced processes if all the processes that the guard awaits exit within its time."""
    for _poll in Deadline(guard.seconds).polls():
        if not any(map(is_alive, guard.awaited)):
            for pid in traced:  # a traced process keeps its pid until its tracer has gone
                os.kill(pid, signal.SIGKILL)
            return


def _pass_on(pid: int) -> None:
    """Let a traced thread that has stopped at a signal go on, and deliver that signal.

    We leave the stop unreaped, so the signal is delivered even if we die here.
    """
    with contextlib.suppress(ChildProcessError):
        stop = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT | _ALL_THREADS)
        if stop:
            event, number = divmod(stop.si_status, 256)
            stopped_by_job_control = event and number != signal.SIGTRAP
            syscalls.ptrace(_LISTEN if stopped_by_job_control else _CONTINUE, pid, 0 if event else number)
