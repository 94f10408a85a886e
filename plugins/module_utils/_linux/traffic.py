# SPDX-License-Identifier: GPL-3.0-or-later
"""The bytes that have passed through a process's TCP sockets. /proc/PID/io counts neither send() nor recv()."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from collections.abc import Iterable
from typing import NamedTuple

from .._model.processes import Process
from . import procfs, syscalls

_TCP_INFO = struct.Struct("=120xQQ")  # up to tcpi_bytes_acked and tcpi_bytes_received


class Traffic(NamedTuple):
    """The bytes of one connection."""

    sent: int
    received: int


NONE = Traffic(0, 0)


def by_socket(processes: Iterable[Process]) -> dict[str, Traffic]:
    """Return the totals of each connection that one of them has open."""
    found: dict[str, Traffic] = {}
    for process in processes:
        sockets = {name: at for at, name in procfs.descriptors(process.thread).items() if name.startswith("socket:")}
        for name in sockets.keys() - found.keys():
            with contextlib.suppress(OSError, struct.error):  # it is not of TCP, or has just been closed
                found[name] = _totals(process, sockets[name])
    return found


def _totals(process: Process, descriptor: int) -> Traffic:
    with contextlib.ExitStack() as stack:
        pidfd = os.pidfd_open(process.pid)
        stack.callback(os.close, pidfd)
        copy = syscalls.copy_descriptor(pidfd, descriptor)
        stack.callback(os.close, copy)
        return Traffic(*_TCP_INFO.unpack(syscalls.socket_option(copy, socket.SOL_TCP, socket.TCP_INFO, _TCP_INFO.size)))
