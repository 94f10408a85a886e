# SPDX-License-Identifier: GPL-3.0-or-later
"""Single files of /proc. A process that has gone is an ordinary answer here, never an error."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import stat as file_kinds
from collections.abc import Iterator
from typing import NamedTuple

from .._model.processes import TICKS_PER_SECOND
from . import syscalls

_PF_EXITING = 0x4
_PF_FORKNOEXEC = 0x40
_PF_KTHREAD = 0x200000
_MAX_COMMAND_BYTES = 1 << 14
_CONTAINER = re.compile(r"/lxc/([0-9]{1,9})(?:/|$| \(deleted\)$)")


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that we use."""

    name: str
    state: str
    ppid: int
    session: int
    flags: int
    cpu_ticks: int
    start: int
    pending: int
    ignored: int
    caught: int
    faults: int
    core: int  # on which the thread last ran
    child_ticks: int  # of the children that the process has waited for
    child_faults: int  # of the same children

    @property
    def dead(self) -> bool:
        return self.state in "ZX"

    @property
    def exiting(self) -> bool:
        return bool(self.flags & _PF_EXITING)

    @property
    def dying(self) -> bool:
        """Tell whether the thread is in its exit, or has a SIGKILL pending."""
        return self.exiting or has_signal(self.pending, signal.SIGKILL)

    @property
    def forked(self) -> bool:
        return bool(self.flags & _PF_FORKNOEXEC)

    @property
    def kernel_thread(self) -> bool:
        return bool(self.flags & _PF_KTHREAD)


def has_signal(mask: int, number: int) -> bool:
    return bool(mask >> (number - 1) & 1)


def read_or_raise(path: str, most: int = 1 << 28) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        chunks = []
        while most > 0 and (chunk := os.read(descriptor, min(most, 1 << 16))):
            chunks.append(chunk)
            most -= len(chunk)
        return b"".join(chunks)
    finally:
        os.close(descriptor)


def read(path: str, most: int = 1 << 28) -> bytes:
    """Return up to `most` bytes of a file, or no bytes if it cannot be read."""
    try:
        return read_or_raise(path, most)
    except OSError:
        return b""


def text(path: str) -> str:
    return os.fsdecode(read(path))


def link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def numbered(directory: str) -> list[int]:
    """Return the entries of a directory whose names are numbers, such as pids or descriptors."""
    try:
        return [int(name) for name in os.listdir(directory) if name.isdigit()]
    except OSError:
        return []


def parse_stat(raw: bytes) -> Stat | None:
    # The name is the process's own choice and may hold spaces and brackets; the last `)` ends it.
    head, _bracket, tail = raw.rpartition(b")")
    fields = tail.split()
    try:
        return Stat(
            name=os.fsdecode(head.partition(b"(")[2]),
            state=fields[0].decode(),
            ppid=int(fields[1]),
            session=int(fields[3]),
            flags=int(fields[6]),
            cpu_ticks=int(fields[11]) + int(fields[12]),
            start=int(fields[19]),
            pending=int(fields[28]),
            ignored=int(fields[30]),
            caught=int(fields[31]),
            faults=int(fields[7]) + int(fields[9]),
            core=int(fields[36]),
            child_ticks=int(fields[13]) + int(fields[14]),
            child_faults=int(fields[8]) + int(fields[10]),
        )
    except (IndexError, ValueError):
        return None


def stat(pid: int) -> Stat | None:
    """Return the stat of the process's main thread alone. /proc/PID/stat would add up all its threads."""
    return parse_stat(read(f"/proc/{pid}/task/{pid}/stat"))


def is_running(pid: int, start: int) -> bool:
    """Tell whether the process with this pid and start time is still there, with its main thread alive."""
    now = stat(pid)
    return now is not None and now.start == start and not now.dead


def threads(pid: int) -> Iterator[tuple[int, Stat]]:
    """Yield the id and the stat of each thread of the process that has not ended."""
    for tid in numbered(f"/proc/{pid}/task"):
        thread = parse_stat(read(f"/proc/{pid}/task/{tid}/stat"))
        if thread and not thread.dead:
            yield tid, thread


def cpu_seconds(pid: int, tid: int, thread: Stat) -> float:
    """Return the CPU time of a thread.

    We prefer the scheduler's count where the kernel keeps one, because a tick is too coarse for a short watch.
    """
    nanoseconds = read(f"/proc/{pid}/task/{tid}/schedstat").partition(b" ")[0]
    return max(int(nanoseconds or 0) / 1e9, thread.cpu_ticks / TICKS_PER_SECOND)


def parse_cgroup(raw: str) -> tuple[int | None, str]:
    """Return the id of the Proxmox container that a process is in, or None, and the path of its cgroup."""
    paths = {line.split(":")[1]: line.split(":", 2)[2] for line in raw.split("\n") if line.count(":") > 1}
    path = paths.get("", paths.get("name=systemd", "/"))  # name=systemd is for a node with cgroup v1
    match = _CONTAINER.match(path)
    return (int(match.group(1)) if match else None), path


def cgroup(pid: int) -> tuple[int | None, str]:
    return parse_cgroup(text(f"/proc/{pid}/cgroup"))


def is_frozen(cgroup: str) -> bool:
    return b"frozen 1" in read(f"/sys/fs/cgroup{cgroup}/cgroup.events")


def fields(path: str) -> dict[str, str]:
    """Read a file of `key: value` lines, such as status, io or fdinfo."""
    return {key: value.strip() for key, _colon, value in (line.partition(":") for line in text(path).split("\n"))}


def namespace_pids(pid: int) -> list[int]:
    """Return the process's pid in our namespace, and then its pid in each namespace below ours."""
    return [int(word) for word in fields(f"/proc/{pid}/status").get("NSpid", "").split()]


def uid(pid: int) -> int | None:
    ids = fields(f"/proc/{pid}/status").get("Uid", "").split()
    return int(ids[-1]) if ids else None


def id_map(pid: int, kind: str = "uid") -> list[tuple[int, ...]]:
    """Return the process's map of ids as rows of (inside, outside, count), or none if it shares our user namespace."""
    if link(f"/proc/{pid}/ns/user") in ("", link("/proc/self/ns/user")):
        return []
    return [tuple(map(int, line.split())) for line in text(f"/proc/{pid}/{kind}_map").splitlines()]


def inner_uid(outer: int | None, rows: list[tuple[int, ...]]) -> int | None:
    """Translate a uid of the node into the container's, by the `rows` of an id map. Return None if it is unmapped."""
    if not rows or outer is None:
        return outer
    return next((inside + outer - outside for inside, outside, count in rows if 0 <= outer - outside < count), None)


def outer_uid(inner: int, rows: list[tuple[int, ...]]) -> int | None:
    """Translate a uid of the container into the node's, by the `rows` of an id map. Return None if it is unmapped."""
    return inner_uid(inner, [(outside, inside, count) for inside, outside, count in rows])


def argv(tid: int) -> tuple[str, ...]:
    raw = read(f"/proc/{tid}/cmdline", _MAX_COMMAND_BYTES).rstrip(b"\0")
    return tuple(os.fsdecode(raw).split("\0")) if raw else ()


def environment(tid: int) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in os.fsdecode(read(f"/proc/{tid}/environ", 1 << 20)).split("\0"))
    return {name: value for name, equals, value in pairs if equals}


def descriptors(tid: int) -> dict[int, str]:
    """Return what each descriptor of the thread leads to: a path, or a text such as `pipe:[7]`."""
    return {number: link(f"/proc/{tid}/fd/{number}") for number in numbered(f"/proc/{tid}/fd")}


def open_paths(tid: int) -> Iterator[tuple[str, str]]:
    """Yield the link under /proc and the path of each descriptor that leads to a path."""
    return ((f"/proc/{tid}/fd/{number}", path) for number, path in descriptors(tid).items() if path.startswith("/"))


def open_file(tid: int, descriptor: int, most: int, start: int = 0) -> bytes:
    """Read from a regular file that a process has open.

    If the process has put anything else at that descriptor, such as a FIFO or a device, we never open it.
    """
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        handle = os.open(f"/proc/{tid}/fd/{descriptor}", os.O_PATH)
        stack.callback(os.close, handle)
        file = syscalls.identify(f"/proc/self/fd/{handle}")
        if file and file_kinds.S_ISREG(file.mode) and file.size:
            opened = stack.enter_context(open(f"/proc/self/fd/{handle}", "rb"))
            opened.seek(start)
            return opened.read(most)
    return b""


def total_memory() -> int:
    return int(fields("/proc/meminfo")["MemTotal"].split()[0]) << 10


def available_memory() -> int:
    return int(fields("/proc/meminfo")["MemAvailable"].split()[0]) << 10


def boot_id() -> str:
    return text("/proc/sys/kernel/random/boot_id").strip()


def is_populated(cgroup: str) -> bool:
    """Tell whether a living process is in the cgroup, or in any cgroup below it."""
    return b"populated 1" in read(f"/sys/fs/cgroup{cgroup}/cgroup.events")
