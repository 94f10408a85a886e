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
    """The bytes that one connection has sent and received."""

    sent: int
    received: int


NONE = Traffic(0, 0)


class Connections(NamedTuple):
    """How many connections a network namespace has had. Linux keeps no such count for a socket or a process."""

    opened: int
    accepted: int


def connections(process: Process) -> Connections:
    counts = re.search(r"^Tcp:(?: -?\d+){4} (\d+) (\d+)", procfs.text(f"/proc/{process.thread}/net/snmp"), re.MULTILINE)
    return Connections(int(counts[1]), int(counts[2])) if counts else Connections(0, 0)


def outgoing(process: Process, names: Collection[str]) -> set[str]:
    """Return the names of the sockets with which a job has connected to somebody else.

    `names` are all the sockets of the job, and `process` is any one of its processes.
    """
    job_sockets = [entry for entry in sockets.tcp_table(process.thread) if entry.name in names] if names else []
    listening_ports = {entry.port for entry in job_sockets if entry.listens}
    connected_ends = {(entry.near, entry.far) for entry in job_sockets}
    return {
        entry.name
        for entry in job_sockets
        if entry.port not in listening_ports and (entry.far, entry.near) not in connected_ends
    }


def by_socket(processes: Iterable[Process]) -> dict[str, Traffic]:
    """Return the totals of each TCP connection that the processes have open, by the name of its socket."""
    totals: dict[str, Traffic] = {}
    for process in processes:
        links = procfs.descriptors(process.thread)
        numbers = {name: number for number, name in links.items() if name.startswith("socket:")}
        for name in numbers.keys() - totals.keys():
            with contextlib.suppress(OSError, struct.error):  # the socket is not TCP, or has just been closed
                totals[name] = _totals(process, numbers[name])
    return totals


def _totals(process: Process, descriptor: int) -> Traffic:
    with contextlib.ExitStack() as stack:
        pidfd = os.pidfd_open(process.pid)
        stack.callback(os.close, pidfd)
        copy = syscalls.copy_descriptor(pidfd, descriptor)
        stack.callback(os.close, copy)
        return Traffic(*_TCP_INFO.unpack(syscalls.socket_option(copy, socket.SOL_TCP, socket.TCP_INFO, _TCP_INFO.size)))
