# SPDX-License-Identifier: GPL-3.0-or-later
"""Holding processes as a debugger would. Unlike SIGSTOP, that ends with us, however we end."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence

from .._core.model import Process
from . import children, procfs, syscalls

_CONTINUE, _SEIZE, _INTERRUPT, _LISTEN = 7, 0x4206, 0x4207, 0x4208
_ALL_THREADS = 0x40000000
_THAW = signal.SIGUSR1
_LOOK_SECONDS = 0.05
_BEGIN_SECONDS = 5


class Hold:
    """While it lasts, no parent learns of a held process's exit, and the main threads of `frozen` stand still.

    A process that cannot be traced, as under somebody's debugger, just runs on.
    """

    def __init__(self, processes: Sequence[Process], frozen: Sequence[Process]) -> None:
        self._tracer = 0
        self.missed: list[Process] = []
        if not processes:
            return
        begun, begins = os.pipe()
        self._tracer = os.fork()
        if self._tracer == 0:
            try:
                syscalls.die_with_parent()
                children.keep_only([begins])
                _trace(processes, {process.pid for process in frozen}, begins)
            finally:
                os._exit(0)
        os.close(begins)
        children.readable([begun], _BEGIN_SECONDS)
        os.close(begun)
        tracers = {each.pid: procfs.fields(f"/proc/{each.pid}/status").get("TracerPid") for each in processes}
        self.missed = [each for each in processes if tracers[each.pid] not in (None, str(self._tracer))]

    def thaw(self) -> None:
        if self._tracer:
            os.kill(self._tracer, _THAW)

    def close(self) -> None:
        if self._tracer:
            os.kill(self._tracer, signal.SIGKILL)
            os.waitpid(self._tracer, 0)
            self._tracer = 0


def _trace(processes: Sequence[Process], frozen: set[int], begins: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, _THAW})
    same = (each.pid for each in processes if (now := procfs.stat(each.pid)) and now.start == each.start)
    held = {pid for pid in same if syscalls.ptrace(_SEIZE, pid)}
    for pid in held & frozen:
        syscalls.ptrace(_INTERRUPT, pid)
    os.close(begins)
    while True:
        woken = signal.sigtimedwait({signal.SIGCHLD, _THAW}, _LOOK_SECONDS)
        frozen = set() if woken and woken.si_signo == _THAW else frozen
        for pid in held - frozen:
            _pass_on(pid)


def _pass_on(pid: int) -> None:
    """A traced thread stops at each signal. Left unreaped, that signal is delivered even if we die here."""
    with contextlib.suppress(ChildProcessError):
        stop = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT | _ALL_THREADS)
        if stop:
            event, number = divmod(stop.si_status, 256)
            stopped_by_job_control = event and number != signal.SIGTRAP
            syscalls.ptrace(_LISTEN if stopped_by_job_control else _CONTINUE, pid, 0 if event else number)
