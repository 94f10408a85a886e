# SPDX-License-Identifier: GPL-3.0-or-later
"""What has passed through TCP sockets. /proc/PID/io counts neither send() nor recv()."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import struct
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .._model.processes import Process
from . import procfs, sockets, syscalls

_TCP_INFO = struct.Struct("=120xQQ")  # up to tcpi_bytes_acked and tcpi_bytes_received


class Traffic(NamedTuple):
    """The bytes of one connection."""

    sent: int
    received: int


NONE = Traffic(0, 0)


class Connections(NamedTuple):
    """How many connections a network namespace has had. No socket or process counts its own."""

    opened: int
    accepted: int


def connections(process: Process) -> Connections:
    counts = re.search(r"^Tcp:(?: -?\d+){4} (\d+) (\d+)", procfs.text(f"/proc/{process.thread}/net/snmp"), re.MULTILINE)
    return Connections(int(counts[1]), int(counts[2])) if counts else Connections(0, 0)


def outgoing(process: Process, names: Collection[str]) -> set[str]:
    """Return those of a job's named sockets that it has connected to somebody else. `process` is one of the job."""
    own = [entry for entry in sockets.table(process.thread) if entry.name in names] if names else []
    ports = {entry.port for entry in own if entry.listens}
    ends = {(entry.near, entry.far) for entry in own}
    return {entry.name for entry in own if entry.port not in ports and (entry.far, entry.near) not in ends}


def by_socket(processes: Iterable[Process]) -> dict[str, Traffic]:
    """Return the totals of each connection that one of them has open."""
    found: dict[str, Traffic] = {}
    for process in processes:
        numbers = {name: at for at, name in procfs.descriptors(process.thread).items() if name.startswith("socket:")}
        for name in numbers.keys() - found.keys():
            with contextlib.suppress(OSError, struct.error):  # it is not of TCP, or has just been closed
                found[name] = _totals(process, numbers[name])
    return found


def _totals(process: Process, descriptor: int) -> Traffic:
    with contextlib.ExitStack() as stack:
        pidfd = os.pidfd_open(process.pid)
        stack.callback(os.close, pidfd)
        copy = syscalls.copy_descriptor(pidfd, descriptor)
        stack.callback(os.close, copy)
        return Traffic(*_TCP_INFO.unpack(syscalls.socket_option(copy, socket.SOL_TCP, socket.TCP_INFO, _TCP_INFO.size)))
