# SPDX-License-Identifier: GPL-3.0-or-later
"""What the adapters share: the program that a manager runs, and the way to run that manager's own commands."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from .._core.model import Observation, Process
from .._system import guest, paths, procfs
from .._system.children import Ran
from .._system.guest import System, User

_COMMAND_SECONDS = 20


class CannotAsk(Exception):
    """The manager is of a kind that we know, and does not answer."""


class Console:
    """Inside the container, as the manager's user. Root runs and reads only what no other user could replace."""

    def __init__(self, system: System, seen: Observation, manager: Process) -> None:
        self.manager, self.seen, self._system = manager, seen, system
        self.environment = procfs.environment(manager.thread)
        self.cwd = procfs.link(f"/proc/{manager.thread}/cwd")
        self.executable = procfs.link(f"/proc/{manager.thread}/exe").removesuffix(" (deleted)")
        self.uid, self._gid = self._id("uid"), self._id("gid")
        self.variables = self.own("HOME", "XDG_RUNTIME_DIR") if self.uid else {}

    def own(self, *names: str) -> dict[str, str]:
        return {name: self.environment[name] for name in names if name in self.environment}

    def find(self, name: str, *directories: str) -> str:
        path = self._system.call(lambda: guest.find_program(name, directories, for_root=not self.uid))
        if path is None:
            raise CannotAsk(f"there is no {name}" + ("" if self.uid else " that only root can replace"))
        return path

    def existing(self, *candidates: str) -> str:
        """The first of these paths that exists."""

        def look() -> str:
            for path in candidates:
                try:
                    if paths.only_root_can_replace(path) or self.uid:
                        return path
                except OSError:
                    continue
                raise CannotAsk(f"it runs as root, and another user could replace {path}")
            raise CannotAsk(f"there is no {candidates[0]}")

        return self._system.call(look)

    def run(self, *argv: str, feed: bytes = b"") -> Ran:
        return self._system.run(argv, _COMMAND_SECONDS, User(self.uid, self._gid, self.variables), feed)

    def ask(self, *argv: str) -> str:
        ran = self.run(*argv)
        if ran.status != 0:
            raise CannotAsk(ran.last_line)
        return ran.output

    def spelled(self, *argv: str) -> str:
        """A command for a person, who is root in the container."""
        user = self.seen.user_names.get(self.uid, str(self.uid))
        variables = [f"{name}={value}" for name, value in self.variables.items() if name != "HOME"]
        words = [*["runuser", "-u", user, "--"] * bool(self.uid), *["env", *variables] * bool(variables), *argv]
        return shlex.join([*["pct", "exec", str(self.seen.vmid), "--"] * self.seen.from_node, *words])

    def _id(self, kind: str) -> int:
        """Of a program that is setuid root, the user who ran it."""
        rows = procfs.id_map(self._system.init, kind) if self.seen.from_node else []
        outer = procfs.fields(f"/proc/{self.manager.pid}/status").get(kind.title(), "").split()
        ids = [procfs.inner_uid(int(word), rows) for word in outer]
        if not ids or None in ids:
            raise CannotAsk("its user is not one of the container's")
        return next(filter(None, ids), 0)


@dataclass(frozen=True)
class Program:
    """One of a manager's programs. It is stopped once its main process has ended."""

    manager: str
    name: str
    main: Process
    console: Console
    stop: Sequence[str]
    start: Sequence[str]
    stopped_already: str = "$^"  # a pattern for a complaint that is no failure
    feed: bytes = b""
    stops_itself: bool = False  # the manager ends the main process, which gets no signal from us
    holds_exit: bool = False  # the manager must not learn of the exit before it is told to stop
    restarts_as_it_exits: bool = False  # a stop counts only once the manager, which ends with its program, has gone
    progress: Sequence[str] = ()  # where the stop waits for that exit, a command that says STOPPING meanwhile
    left_if: Sequence[str] = ()  # a command whose output `exited` says that it needs no stop
    takes_along: Sequence[Process] = ()  # what the manager ends with it
    warnings: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.name} of {self.manager}"
