# SPDX-License-Identifier: GPL-3.0-or-later
"""Processes, and who started whom."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from .text import masked_command

TICKS_PER_SECOND = 100  # in /proc, on every architecture that has CUDA


def is_terminal(path: str) -> bool:
    return path.startswith(("/dev/pts/", "/dev/tty"))


class Rank(NamedTuple):
    """A process's place in a distributed run, from its environment."""

    number: int
    of: int
    run: str  # equal for the ranks of one run
    launched: bool  # by torchrun or an MPI launcher, rather than by hand
    all_here: bool = False  # no rank of its run is on another machine
    some_elsewhere: bool = False  # some ranks are on another machine; without a launcher's word, both are false


@dataclass(frozen=True)
class Process:
    """One process. Its cards are named by their device minor, the only name that /proc and NVML share."""

    pid: int
    ppid: int = 1
    start: int = 0  # clock ticks since boot
    name: str = ""
    argv: tuple[str, ...] = ()
    container: int | None = None
    cgroup: str = "/"
    thread: int = 0  # a living thread to read through, as a dead leader shows nothing
    forked: bool = False  # has not called exec since its fork
    leader_dead: bool = False
    dying: bool = False  # every thread is killed or in exit
    session: int = 0
    ignores_term: bool = False
    catches_term: bool = False
    opened: frozenset[int] = frozenset()
    mapped: frozenset[int] = frozenset()
    cuda_thread: bool = False
    maps_uvm: bool = False  # the sign of a context where NVML names no pid that we can use
    draws: bool = False  # has a terminal library and follows the window's size, as editors and prompts do
    python: bool = False
    torch: bool = False
    cuda_libraries: bool = False  # of a framework; a monitor loads none of them
    visible: frozenset[str] = frozenset()  # the cards to which its environment confines CUDA, if by UUID
    bare_control: bool = False  # has nvidiactl open, and neither a card nor NVML
    streams: tuple[str, str, str] = ("", "", "")  # what its stdin, stdout and stderr lead to
    pipes: tuple[str, ...] = ()  # besides those streams
    sockets: frozenset[str] = frozenset()
    unreadable: bool = False
    # Read only for holders and their relatives:
    uid: int | None = None  # the container's
    inner_pids: tuple[int, ...] = ()  # in the container, then in each namespace below it
    ports: frozenset[str] = frozenset()  # its sockets that listen on the network
    listens_locally: bool = False
    rank: Rank | None = None
    frozen: bool = False
    script: str = field(default="", repr=False)  # what a shell is running
    run: str = ""  # the name of the run of which it is a member
    notebook: str = ""  # for a Jupyter kernel, the path of its notebook
    secrets: tuple[str, ...] = field(default=(), repr=False)  # that our launches have put into its container

    @property
    def key(self) -> tuple[int, int]:
        """Return the identity that tells this process from a later one with the same pid."""
        return self.pid, self.start

    @property
    def is_an_init(self) -> bool:
        """Tell whether the process is pid 1 of the container, or of a container inside it.

        The kernel drops each signal for which such a process has no handler.
        """
        return self.inner_pids[-1:] == (1,)

    @property
    def command(self) -> str:
        return masked_command(self.argv, self.secrets)

    @property
    def at_a_terminal(self) -> bool:
        return is_terminal(self.streams[0])

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


class ProcessTable(dict[int, Process]):
    """Processes by pid, and who started whom within each container. A table is never changed once it is made."""

    def ancestors(self, process: Process) -> Iterator[Process]:
        """Yield the process's ancestors within its container, beginning with its parent."""
        seen = {process.pid}
        parent = self.get(process.ppid)
        # A scan is not atomic, so a reused pid can close a circle.
        while parent and parent.container == process.container and parent.pid not in seen:
            yield parent
            seen.add(parent.pid)
            parent = self.get(parent.ppid)

    def parent(self, process: Process) -> Process | None:
        return next(self.ancestors(process), None)

    def children(self, process: Process) -> list[Process]:
        return self._children.get(process.pid, [])

    def below(
        self, tops: Iterable[Process], stop_at: Callable[[Process, Process], bool] = lambda *_: False
    ) -> list[Process]:
        """Return the descendants of `tops`, less each branch for which `stop_at(child, parent)` holds."""
        found: dict[int, Process] = {}
        parents = list(tops)
        while parents:
            parent = parents.pop()
            for child in self.children(parent):
                if child.pid not in found and not stop_at(child, parent):
                    found[child.pid] = child
                    parents.append(child)
        return list(found.values())

    def with_descendants(self, tops: Iterable[Process]) -> list[Process]:
        tops = list(tops)
        return list({process.pid: process for process in (*tops, *self.below(tops))}.values())

    @cached_property
    def _children(self) -> dict[int, list[Process]]:
        found: dict[int, list[Process]] = {}
        for process in self.values():
            if self.get(process.ppid, process).container == process.container:
                found.setdefault(process.ppid, []).append(process)
        return found


def has_ranks_elsewhere(processes: Iterable[Process]) -> bool:
    """Tell whether the launcher of these processes says that some of their ranks run on other machines."""
    return any(process.rank and process.rank.some_elsewhere for process in processes)
