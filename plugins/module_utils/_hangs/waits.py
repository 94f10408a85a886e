# SPDX-License-Identifier: GPL-3.0-or-later
"""What a sleeping thread waits for, from its system call and that call's arguments."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from .._linux import procfs
from .._model.processes import Process, is_terminal
from . import signs

_CALLS = {
    "x86_64": {
        "futex": (202,),
        "descriptor": (0, 1, 19, 20, 42, 43, 44, 45, 46, 47, 288),
        "poll": (7,),
        "ppoll": (271,),
        "select": (23, 270),
        "epoll": (232, 281),
        "child": (61, 247),
        "sleep": (35, 230, 219),
        "signal": (34, 128, 130),
    },
    "aarch64": {
        "futex": (98,),
        "descriptor": (63, 64, 65, 66, 202, 203, 206, 207, 211, 212, 242),
        "ppoll": (73,),
        "select": (72,),
        "epoll": (22,),
        "child": (95, 260),
        "sleep": (101, 115, 128),
        "signal": (133, 137),
    },
}
_KINDS = {number: kind for kind, numbers in _CALLS.get(os.uname().machine, {}).items() for number in numbers}
_FUTEX_PRIVATE, _FUTEX_COMMAND, _FUTEX_WAITS = 128, 127, (0, 9)
_POLLS = ("poll", "ppoll", "select", "epoll")
_MOST_DESCRIPTORS = 4096
_WORST_FIRST = (signs.UNKNOWN, signs.PEER, signs.OUTSIDE, signs.CLIENTS, signs.TIMER, signs.ITSELF)
_LISTENING = "0A"


class Call(NamedTuple):
    """The system call in which a thread sleeps."""

    number: int
    arguments: tuple[int, ...]
    stack_pointer: int


def call_of(pid: int, tid: int) -> Call | None:
    """None if it runs, or may not be read."""
    words = procfs.text(f"/proc/{pid}/task/{tid}/syscall").split()
    return Call(int(words[0]), tuple(int(word, 16) for word in words[1:-2]), int(words[-2], 16)) if words[2:] else None


def reads_a_terminal(process: Process) -> bool:
    """Tell whether its main thread waits for a person to type."""
    call = call_of(process.pid, process.pid) if process.at_a_terminal else None
    kind = _KINDS.get(call.number, "") if call else ""
    if call is None or kind not in ("descriptor", *_POLLS):
        return False
    numbers = call.arguments[:1] if kind == "descriptor" else _watched(process.thread, kind, call.arguments)
    return any(is_terminal(procfs.link(f"/proc/{process.thread}/fd/{number}")) for number in numbers or ())


class Waits:
    """For one job. Whatever another process of its container could end is no wait for the job itself."""

    def __init__(self, job: Iterable[Process], others: Iterable[Process]) -> None:
        self._others = list(others)
        self._sockets = {socket for process in job for socket in process.sockets}
        self._tables: dict[str, Mapping[str, str]] = {}

    def of(self, process: Process, call: Call) -> str:
        kind, arguments = _KINDS.get(call.number), call.arguments
        if kind == "futex":
            return self._on_futex(process, *arguments[:2], timed=bool(arguments[3]))
        if kind == "descriptor":
            return self._on_descriptors(process, [arguments[0]], timed=False)
        if kind and kind in _POLLS:
            limit = arguments[{"select": 4, "epoll": 3}.get(kind, 2)]
            timed = not limit >> 31 & 1 if kind in ("poll", "epoll") else bool(limit)
            return self._on_descriptors(process, _watched(process.thread, kind, arguments), timed=timed)
        return {"child": signs.ITSELF, "sleep": signs.TIMER, "signal": signs.OUTSIDE}.get(kind or "", signs.UNKNOWN)

    def _on_futex(self, process: Process, address: int, operation: int, *, timed: bool) -> str:
        if operation & _FUTEX_COMMAND not in _FUTEX_WAITS:
            return signs.UNKNOWN
        if not operation & _FUTEX_PRIVATE:
            pattern = r"^(\w+)-(\w+) ...s \S+ (\S+ \d+ ).*$"
            for found in re.finditer(pattern, procfs.text(f"/proc/{process.thread}/maps"), re.MULTILINE):
                if int(found[1], 16) <= address < int(found[2], 16):
                    named = not found.group().endswith("(deleted)")
                    if named or found[3] in self._shared_by_others:
                        return signs.OUTSIDE
        return signs.TIMER if timed else signs.ITSELF

    def _on_descriptors(self, process: Process, numbers: list[int] | None, *, timed: bool) -> str:
        if not numbers:
            return signs.UNKNOWN if numbers is None else signs.TIMER if timed else signs.OUTSIDE
        targets = (procfs.link(f"/proc/{process.thread}/fd/{number}") for number in numbers)
        worst = min((self._on(process, target) for target in targets), key=_WORST_FIRST.index)
        return signs.POLLS if worst == signs.ITSELF and timed else worst

    def _on(self, process: Process, target: str) -> str:
        if target.startswith("pipe:"):
            return signs.OUTSIDE if target in self._pipes_of_others else signs.ITSELF
        if target.startswith("socket:"):
            network = procfs.link(f"/proc/{process.thread}/ns/net")
            if network not in self._tables:
                self._tables[network] = self._connections(process.thread)
            return self._tables[network].get(target, signs.OUTSIDE)
        return {"anon_inode:[eventfd]": signs.ITSELF, "anon_inode:[timerfd]": signs.TIMER}.get(target, signs.OUTSIDE)

    def _connections(self, tid: int) -> dict[str, str]:
        """What a wait on each TCP socket means. One with both ends in the job is the job's own."""
        text = procfs.text(f"/proc/{tid}/net/tcp") + procfs.text(f"/proc/{tid}/net/tcp6")
        address = r"(?:0{16}FFFF0000)?(\S+)"  # IPv6 sockets have IPv4's addresses behind a prefix
        rows = re.findall(rf"^ *\d+: {address} {address} (\w\w)(?: +\S+){{5}} +(\d+)", text, re.MULTILINE)
        ours = {(near, far) for near, far, _, inode in rows if f"socket:[{inode}]" in self._sockets}
        return {
            f"socket:[{inode}]": signs.CLIENTS
            if state == _LISTENING
            else signs.ITSELF
            if (far, near) in ours
            else signs.PEER
            for near, far, state, inode in rows
        }

    @cached_property
    def _pipes_of_others(self) -> set[str]:
        return {pipe for process in self._others for pipe in (*process.streams, *process.pipes)}

    @cached_property
    def _shared_by_others(self) -> set[str]:
        maps = (procfs.text(f"/proc/{each.thread}/maps") for each in self._others if not each.unreadable)
        return {file for text in maps for file in re.findall(r"^\S+ ...s \S+ (\S+ \d+ )", text, re.MULTILINE)}


def _watched(tid: int, kind: str, arguments: tuple[int, ...]) -> list[int] | None:
    """The descriptors of a poll, a select or an epoll."""
    if kind == "epoll":
        return [int(number) for number in re.findall(r"tfd: +(\d+)", procfs.text(f"/proc/{tid}/fdinfo/{arguments[0]}"))]
    count = arguments[0 if kind == "select" else 1] & 0xFFFFFFFF
    if count > _MOST_DESCRIPTORS:
        return None
    with contextlib.suppress(OSError, OverflowError, struct.error), open(f"/proc/{tid}/mem", "rb", 0) as memory:
        if kind != "select":
            entries = os.pread(memory.fileno(), 8 * count, arguments[0]) if count else b""
            return [number for number, _ in struct.iter_unpack("ii", entries) if number >= 0]
        sets = [os.pread(memory.fileno(), -(-count // 8), at) for at in arguments[1:4] if at]
        return [number for number in range(count) if any(int.from_bytes(each, "little") >> number & 1 for each in sets)]
    return None
