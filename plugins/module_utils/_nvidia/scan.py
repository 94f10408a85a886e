# SPDX-License-Identifier: GPL-3.0-or-later
"""Reading all processes: whose they are, and which cards they have open or mapped."""

from __future__ import annotations

import contextlib
import re
import signal
import time
from collections.abc import Iterable, Mapping
from typing import Any

from .._linux import procfs, syscalls
from .._linux.containers import container_pids
from .._linux.reading import read_each
from .._model.processes import Process, ProcessTable
from .devices import CONTROL_MINOR, FIRST_CONTROL_MINOR, card_of, driver_minor_of

_MOST_READS = 3
_INTERPRETER = re.compile(rb"/(?:python[\d.]*t?|libpython[\w.]+)(?: \(deleted\))?\n")
_FRAMEWORKS = (b"/libtorch", b"/libcudart.so", b"/libcublas", b"/jaxlib/", b"/libtensorflow")
_TERMINAL_LIBRARY = re.compile(rb"/lib(?:tinfo|ncurses|readline|edit|slang)\w*\.so")
_CARD_MAPPING = re.compile(rb"^(?:\S+ ){3}(\w+):(\w+) (\d+) +.*(/dev/nvidia(\d+))(?: \(deleted\))?$", re.MULTILINE)


def read_process(pid: int, *, with_memory: bool = True) -> Process | None:
    """Read one process from /proc. Return None for a kernel thread, or a process that has gone.

    We read again if the process ends or runs another program meanwhile, because with half of its files blank it would
    pass for a process of the node.
    """
    for _read in range(_MOST_READS):
        before = procfs.stat(pid)
        if before is None or before.kernel_thread:
            return None
        process = _read_files(pid, before, with_memory=with_memory)
        after = procfs.stat(pid)
        if after and (after.start, after.exiting, after.name) == (before.start, before.exiting, before.name):
            break
    return process if after else None


def _read_files(pid: int, leader: procfs.Stat, *, with_memory: bool) -> Process | None:
    tid = pid
    dying = leader.dying
    if leader.exiting:
        threads = sorted(procfs.threads(pid), key=_healthiest_first)
        if not threads:
            return None  # the process only waits to be reaped, and holds nothing
        tid, healthiest = threads[0]
        dying = healthiest.dying
    maps = _maps(tid) if with_memory else None
    links = procfs.descriptors(tid)
    container, cgroup = procfs.cgroup(pid)
    return Process(
        pid=pid,
        ppid=leader.ppid,
        start=leader.start,
        name=leader.name,
        argv=procfs.argv(tid) if with_memory else (),
        container=container,
        cgroup=cgroup,
        thread=tid,
        forked=leader.forked,
        leader_dead=leader.dead,
        dying=dying,
        session=leader.session,
        ignores_term=procfs.has_signal(leader.ignored, signal.SIGTERM),
        catches_term=procfs.has_signal(leader.caught, signal.SIGTERM),
        streams=(links.get(0, ""), links.get(1, ""), links.get(2, "")),
        pipes=tuple(target for number, target in links.items() if number > 2 and target.startswith("pipe:")),
        sockets=frozenset(target for target in links.values() if target.startswith("socket:")),
        unreadable=maps is None,
        **_use_of_cards(pid, tid, leader, maps or b"", _open_devices(tid, links)),
    )


def _healthiest_first(entry: tuple[int, procfs.Stat]) -> tuple[bool, bool]:
    _tid, thread = entry
    return thread.dying, thread.exiting


def _maps(tid: int) -> bytes | None:
    """Return the content of the thread's maps file, or None if we may not read it."""
    try:
        return procfs.read_or_raise(f"/proc/{tid}/maps")
    except OSError as error:
        return None if isinstance(error, PermissionError) else b""


def _open_devices(tid: int, links: Mapping[int, str]) -> set[int]:
    """Return the minors of the NVIDIA devices that the thread has open."""
    files = [syscalls.identify(f"/proc/{tid}/fd/{number}") for number, path in links.items() if path.startswith("/")]
    return {minor for file in files if (minor := driver_minor_of(file)) is not None}


def _use_of_cards(pid: int, tid: int, leader: procfs.Stat, maps: bytes, devices: set[int]) -> dict[str, Any]:
    """Return the fields of a Process that follow from its mappings and its open devices."""
    opened = frozenset(minor for minor in devices if minor < FIRST_CONTROL_MINOR)
    mapped = _mapped_cards(tid, maps, opened)
    has_framework = any(name in maps for name in _FRAMEWORKS)
    return {
        "opened": opened,
        "mapped": mapped,
        "cuda_thread": bool(mapped) and leader.forked and _has_cuda_thread(pid),
        "maps_uvm": bool(mapped) and b"/dev/nvidia-uvm\n" in maps,
        "draws": procfs.has_signal(leader.caught, signal.SIGWINCH) and bool(_TERMINAL_LIBRARY.search(maps)),
        "python": bool(_INTERPRETER.search(maps)),
        "torch": b"/libtorch" in maps,
        "cuda_libraries": has_framework,
        "visible": _visible_cards(tid) if mapped or has_framework else frozenset(),
        "bare_control": devices == {CONTROL_MINOR} and bool(maps) and b"/libnvidia-ml" not in maps,
    }


def _has_cuda_thread(pid: int) -> bool:
    return any(thread.name.startswith("cuda") for _tid, thread in procfs.threads(pid))


def _visible_cards(tid: int) -> frozenset[str]:
    """Return the cards in the thread's CUDA_VISIBLE_DEVICES, if that names them all by UUID."""
    names = procfs.environment(tid).get("CUDA_VISIBLE_DEVICES", "").split(",")
    return frozenset(names if all(re.fullmatch("GPU-[0-9a-f-]{36}", name) for name in names) else ())


def _mapped_cards(tid: int, maps: bytes, opened: frozenset[int]) -> frozenset[int]:
    """Return the minors of the cards that the thread has mapped.

    A mapping's path proves nothing by itself. We trust the file at that path only if it is the very file that was
    mapped.
    """
    if b"/dev/nvidia" not in maps:
        return frozenset()
    minors: set[int] = set()
    for major, minor, inode, path, number in set(_CARD_MAPPING.findall(maps)):
        file = syscalls.identify(f"/proc/{tid}/root{path.decode()}")
        is_same_file = file and (file.dev_major, file.dev_minor, file.inode) == (
            int(major, 16),
            int(minor, 16),
            int(inode),
        )
        card = card_of(file) if is_same_file else None
        if card is not None:
            minors.add(card)
        else:
            # The device node may have been made anew since. Then only a card that the process has open can be meant.
            minors |= ({int(number)} & opened) or opened
    return frozenset(minors)


class Scanner:
    """The machine's processes: read once in full, then again only where something may have changed."""

    def __init__(self) -> None:
        self.processes = ProcessTable()
        self.scanned_all = 0.0  # the time of the last full scan, by the monotonic clock; 0 asks for a new one
        self._hung: set[int] = set()

    def forget(self) -> None:
        self.scanned_all = 0.0

    def scan_all(self) -> None:
        self.processes = ProcessTable(self._read(procfs.numbered("/proc")))
        self.scanned_all = time.monotonic()

    def scan_container(self, vmid: int | None) -> None:
        """Read the processes of one container again, and every other process that had a card or may take one."""
        others = {pid: process for pid, process in self.processes.items() if process.container != vmid}
        stale = {
            pid
            for pid, process in others.items()
            if process.opened or process.mapped or process.dying or process.cuda_libraries
        }
        fresh = self._read({*container_pids(vmid), *stale})
        self.processes = ProcessTable({pid: process for pid, process in others.items() if pid not in stale} | fresh)

    def read_one(self, pid: int) -> Process | None:
        return self._read([pid]).get(pid)

    def _read(self, pids: Iterable[int]) -> dict[int, Process]:
        """Read the processes. Where reading a process's memory hangs, read only its other files from then on."""
        processes, hung = read_each(pids, lambda pid: read_process(pid, with_memory=pid not in self._hung))
        self._hung |= hung
        for pid in hung:
            with contextlib.suppress(KeyError):
                processes[pid] = read_each([pid], lambda pid: read_process(pid, with_memory=False))[0][pid]
        return {pid: process for pid, process in sorted(processes.items()) if process}
