# SPDX-License-Identifier: GPL-3.0-or-later
"""Asking NCCL whether a rank waits for another. From the card, its polling kernel looks like any small one."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence

from .._linux import children, sockets, syscalls
from .._model.processes import Process

_RAS_PORT = 28028  # NCCL has this service from 2.24 on, and PyTorch from 2.7
_SECONDS = 2
_MOST_BYTES = 1 << 16


def counts_differ(ranks: Sequence[Process]) -> bool:
    """Tell whether NCCL says that some of the job's ranks have begun more collectives than others."""
    for rank in ranks:
        for each in sockets.table(rank.thread):
            if each.listens and each.port == _RAS_PORT and each.name in rank.sockets:
                return b"MISMATCH" in _status(rank, each)
    return False


def _status(rank: Process, listener: sockets.Socket) -> bytes:
    def ask() -> bytes:
        syscalls.setns(os.pidfd_open(rank.pid), syscalls.CLONE_NEWNET)
        with socket.socket(socket.AF_INET6 if listener.is_ipv6 else socket.AF_INET) as service:
            service.connect(("::1" if listener.is_ipv6 else "127.0.0.1", _RAS_PORT))
            service.sendall(b"status\n")
            return service.makefile("rb").read(_MOST_BYTES)

    try:
        return children.call_all([ask], _SECONDS)[0]
    except OSError:
        return b""
