# SPDX-License-Identifier: GPL-3.0-or-later
"""Asking NCCL whether a rank waits for another.

From the card alone, NCCL's polling kernel looks like any other small kernel.
"""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Sequence
from typing import NamedTuple

from .._linux import children, sockets, syscalls
from .._model.processes import Process

_RAS_PORT = 28028  # NCCL has this service from 2.24 on, and PyTorch from 2.7
_SECONDS = 8  # NCCL waits 5 s for a rank that is silent, and only then answers
QUESTIONS = 2  # the most connections that one look makes
_PAUSE_SECONDS = 0.2
_MOST_BYTES = 1 << 18

_GROUP = re.compile(r"^ *(?P<group>\d+) +\d+ +\d+ +[\d-]+ +(?P<size>\d+) +\d+ +[A-Z]", re.MULTILINE)
_TROUBLE = re.compile(
    r"^#(?P<group>\d+)-\d+ \(\w+\) (?P<kind>MISMATCH|INCOMPLETE)\n(?P<lines>(?: .*\n)*)", re.MULTILINE
)
_RANK = re.compile(r"(?:Rank|The missing rank:) (\d{1,9})\b")
_COUNT = re.compile(r"launched up to operation (\d{1,20})|not launched any")


class Trouble(NamedTuple):
    """What NCCL says of the collectives that not all ranks have joined."""

    account: tuple[str, ...] = ()  # in NCCL's own words, with its counts; empty if there is no trouble
    missing_ranks: tuple[int, ...] = ()


def ask(ranks: Sequence[Process]) -> Trouble:
    """Return the trouble that NCCL reports twice in a row.

    The ranks' counts differ in a healthy job too, but there they move on.
    """
    first = parse(_status(ranks))
    if not first.account:
        return first
    time.sleep(_PAUSE_SECONDS)
    return first if parse(_status(ranks)) == first else Trouble()


def parse(status: str) -> Trouble:
    """Parse the answer to `verbose status`. Only the largest communicators number their ranks as the job does."""
    sizes = {match["group"]: int(match["size"][:9]) for match in _GROUP.finditer(status)}
    largest = max(sizes.values(), default=0)
    troubles = list(_TROUBLE.finditer(status))
    missing: set[int] = set()
    for trouble in troubles:
        if sizes.get(trouble["group"]) == largest:
            lines = trouble["lines"]
            missing.update(_behind(lines) if trouble["kind"] == "MISMATCH" else _ranks_in(lines))
    return Trouble(tuple(trouble[0] for trouble in troubles), tuple(sorted(missing)))


def _ranks_in(text: str) -> list[int]:
    return [int(number) for number in _RANK.findall(text)]


def _behind(mismatch: str) -> list[int]:
    """Return the ranks that have launched the fewest operations, for each kind of operation."""
    behind = []
    for operation in mismatch.split("Communicator ranks have different")[1:]:
        by_count: dict[int, list[int]] = {}
        ranks: list[int] = []
        for line in operation.splitlines():
            if count := _COUNT.search(line):
                ranks = by_count.setdefault(int(count[1] or 0), [])
            ranks.extend(_ranks_in(line))
        if by_count:
            behind += by_count[min(by_count)]
    return behind


def _status(ranks: Sequence[Process]) -> str:
    """Return the answer of the first rank that has NCCL's service. Any rank answers for all machines."""
    for rank in ranks:
        for listener in sockets.tcp_table(rank.thread):
            if listener.listens and listener.port == _RAS_PORT and listener.name in rank.sockets:
                return _answer_of(rank, listener).decode(errors="replace")
    return ""


def _answer_of(rank: Process, listener: sockets.Socket) -> bytes:
    def read() -> bytes:
        syscalls.setns(os.pidfd_open(rank.pid), syscalls.CLONE_NEWNET)
        with socket.socket(socket.AF_INET6 if listener.is_ipv6 else socket.AF_INET) as service:
            service.connect(("::1" if listener.is_ipv6 else "127.0.0.1", _RAS_PORT))
            service.sendall(b"verbose status\n")
            return service.makefile("rb").read(_MOST_BYTES)

    try:
        return children.call_all([read], _SECONDS)[0]
    except OSError:
        return b""
