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

from .._linux import procfs, sockets
from .._model.processes import Process, is_terminal
from . import wait_kinds

_CALLS = {
    "x86_64": {
        "futex": (202,),
        "descriptor": (0, 1, 19, 20, 42, 43, 44, 45, 46, 47, 288),
        "poll": (7,),
        "ppoll": (271,),
        "select": (23, 270),
        "epoll": (232, 281),
        "child": (61, 247),
        "sleep": (35, 230),
        "restart": (219,),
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
_FUTEX_PRIVATE = 128
_FUTEX_COMMAND = 127
_FUTEX_WAITS = (0, 9)
_POLLS = ("poll", "ppoll", "select", "epoll")
_TIMEOUT_POINTERS = {"ppoll": 2, "futex": 3, "select": 4}  # the argument that points to a call's time limit, or is NULL
_MOST_DESCRIPTORS = 4096
_WORST_FIRST = (
    wait_kinds.UNKNOWN,
    wait_kinds.PEER,
    wait_kinds.OUTSIDE,
    wait_kinds.CLIENTS,
    wait_kinds.TIMER,
    wait_kinds.ITSELF,
)


class Syscall(NamedTuple):
    """The system call in which a thread sleeps."""

    kind: str | None
    arguments: tuple[int, ...]
    stack_pointer: int

    @property
    def timed(self) -> bool:
        """Tell whether the call ends by itself after a time. A socket's own time limit does not show here."""
        if self.kind in ("poll", "epoll"):
            milliseconds = self.arguments[2 if self.kind == "poll" else 3]
            return not milliseconds >> 31 & 1  # a negative int means no limit
        if self.kind in _TIMEOUT_POINTERS:
            return bool(self.arguments[_TIMEOUT_POINTERS[self.kind]])
        return self.kind in ("sleep", None)


def call_of(pid: int, tid: int) -> Syscall | None:
    """Return the system call in which a thread sleeps, or None if the thread runs or we may not read it."""
    words = procfs.text(f"/proc/{pid}/task/{tid}/syscall").split()
    if not words[2:]:
        return None
    kind = _KINDS.get(int(words[0]))
    if kind == "restart":  # after a freeze, a call goes on under this number with its old arguments
        kind = "poll" if "poll" in procfs.text(f"/proc/{pid}/task/{tid}/wchan") else "sleep"
    return Syscall(kind, tuple(int(word, 16) for word in words[1:-2]), int(words[-2], 16))


def reads_a_terminal(process: Process) -> bool:
    """Tell whether the process's main thread waits for a person to type."""
    call = call_of(process.pid, process.pid) if process.at_a_terminal else None
    return call is not None and any(map(is_terminal, _awaited(process, call) or ()))


class Waits:
    """Tells what the threads of one job wait for.

    A wait that a process outside the job could end never counts as a wait for the job itself.
    """

    def __init__(self, job: Iterable[Process], others: Iterable[Process]) -> None:
        self._job = list(job)
        self._others = list(others)
        self._sockets = {socket for process in self._job for socket in process.sockets}
        self._tables: dict[str, Mapping[str, str]] = {}

    def of(self, process: Process, call: Syscall) -> str:
        """Return the kind of wait, from wait_kinds, of a thread of the process that sleeps in this call."""
        if call.kind == "futex":
            return self._on_futex(process, *call.arguments[:2], timed=call.timed)
        if call.kind in ("descriptor", *_POLLS):
            return self._on_descriptors(process, _awaited(process, call), timed=call.timed)
        kinds = {"child": wait_kinds.ITSELF, "sleep": wait_kinds.TIMER, "signal": wait_kinds.OUTSIDE}
        return kinds.get(call.kind or "", wait_kinds.UNKNOWN)

    def awaits_clients(self, process: Process, call: Syscall) -> bool:
        """Tell whether a new connection would end the wait, whatever else would."""
        return any(self._on(process, target) == wait_kinds.CLIENTS for target in _awaited(process, call) or ())

    def _on_futex(self, process: Process, address: int, operation: int, *, timed: bool) -> str:
        if operation & _FUTEX_COMMAND not in _FUTEX_WAITS:
            return wait_kinds.UNKNOWN
        if not operation & _FUTEX_PRIVATE and self._is_open_to_others(process, address):
            return wait_kinds.OUTSIDE
        return wait_kinds.TIMER if timed else wait_kinds.ITSELF

    def _is_open_to_others(self, process: Process, address: int) -> bool:
        """Tell whether the address is in shared memory that has a name, or that a process outside the job has too."""
        maps = procfs.text(f"/proc/{process.thread}/maps")
        for mapping in re.finditer(r"^(\w+)-(\w+) ...s \S+ (\S+ \d+ ).*$", maps, re.MULTILINE):
            start, end, file = mapping.groups()
            is_named = not mapping.group().endswith("(deleted)")
            if int(start, 16) <= address < int(end, 16) and (is_named or file in self._shared_by_others):
                return True
        return False

    def _on_descriptors(self, process: Process, targets: list[str] | None, *, timed: bool) -> str:
        if targets is None:
            return wait_kinds.UNKNOWN
        if not targets:
            return wait_kinds.TIMER if timed else wait_kinds.OUTSIDE
        worst = min((self._on(process, target) for target in targets), key=_WORST_FIRST.index)
        return wait_kinds.POLLS if worst == wait_kinds.ITSELF and timed else worst

    def _on(self, process: Process, target: str) -> str:
        if target.startswith("pipe:"):
            return wait_kinds.ITSELF if target in self._own_pipes else wait_kinds.OUTSIDE
        if target.startswith("socket:"):
            network = procfs.link(f"/proc/{process.thread}/ns/net")
            if network not in self._tables:
                self._tables[network] = self._connections(process.thread)
            return self._tables[network].get(target, wait_kinds.OUTSIDE)
        return wait_kinds.TIMER if target == "anon_inode:[timerfd]" else wait_kinds.OUTSIDE

    def _connections(self, tid: int) -> dict[str, str]:
        """Return what a wait on each socket means. A connection with both ends in the job is the job's own."""
        table = sockets.tcp_table(tid)
        job_ends = {(socket.near, socket.far) for socket in table if socket.name in self._sockets}
        connected = {
            socket.name: wait_kinds.ITSELF if (socket.far, socket.near) in job_ends else wait_kinds.PEER
            for socket in table
        }
        listening = {socket.name for socket in table if socket.listens} | sockets.local_listeners(tid)
        return {**connected, **dict.fromkeys(listening, wait_kinds.CLIENTS)}

    @cached_property
    def _own_pipes(self) -> set[str]:
        """Return the pipes that only this job can write to or read from.

        A pipe counts only if the job holds both ends, because a writer outside the container is invisible to us.
        """
        ends: dict[str, set[int]] = {}
        for process in self._job:
            for number, target in procfs.descriptors(process.thread).items():
                if target.startswith("pipe:"):
                    with contextlib.suppress(OSError):  # the link's mode tells which end it is
                        ends.setdefault(target, set()).add(os.lstat(f"/proc/{process.thread}/fd/{number}").st_mode)
        of_others = {pipe for process in self._others for pipe in (*process.streams, *process.pipes)}
        return {pipe for pipe, modes in ends.items() if len(modes) > 1} - of_others

    @cached_property
    def _shared_by_others(self) -> set[str]:
        """Return the device and inode of each file that a process outside the job has mapped as shared memory."""
        maps = (procfs.text(f"/proc/{other.thread}/maps") for other in self._others if not other.unreadable)
        return {file for text in maps for file in re.findall(r"^\S+ ...s \S+ (\S+ \d+ )", text, re.MULTILINE)}


def _awaited(process: Process, call: Syscall) -> list[str] | None:
    """Return what the descriptors of the call lead to, or None if they cannot be read."""
    if call.kind not in ("descriptor", *_POLLS):
        return []
    numbers = call.arguments[:1] if call.kind == "descriptor" else _watched(process.thread, call.kind, call.arguments)
    return None if numbers is None else [procfs.link(f"/proc/{process.thread}/fd/{number}") for number in numbers]


def _watched(tid: int, kind: str, arguments: tuple[int, ...]) -> list[int] | None:
    """Return the descriptors that a poll, a select or an epoll waits on, or None if they cannot be read."""
    if kind == "epoll":
        return [int(number) for number in re.findall(r"tfd: +(\d+)", procfs.text(f"/proc/{tid}/fdinfo/{arguments[0]}"))]
    count = arguments[0 if kind == "select" else 1] & 0xFFFFFFFF
    if count > _MOST_DESCRIPTORS:
        return None
    with contextlib.suppress(OSError, OverflowError, struct.error), open(f"/proc/{tid}/mem", "rb", 0) as memory:
        if kind == "select":
            return _read_select_sets(memory.fileno(), arguments[1:4], count)
        return _read_poll_entries(memory.fileno(), arguments[0], count)
    return None


def _read_poll_entries(memory: int, address: int, count: int) -> list[int]:
    """Return the descriptors in an array of `count` pollfd structs in a process's memory."""
    entries = os.pread(memory, 8 * count, address) if count else b""
    return [number for number, _events in struct.iter_unpack("ii", entries) if number >= 0]


def _read_select_sets(memory: int, addresses: Iterable[int], count: int) -> list[int]:
    """Return the descriptors below `count` that are in any of the fd_sets at these addresses in a process's memory."""
    masks = [os.pread(memory, -(-count // 8), address) for address in addresses if address]
    bit_sets = [int.from_bytes(mask, "little") for mask in masks]
    return [number for number in range(count) if any(bits >> number & 1 for bits in bit_sets)]
