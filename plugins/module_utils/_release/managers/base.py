# SPDX-License-Identifier: GPL-3.0-or-later
"""What the managers share: their interface, the record of a program, and the way to run their own commands."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..._linux import paths, procfs
from ..._linux.children import CommandResult
from ..._model.observation import Observation
from ..._model.processes import Process
from ..._target.files import find_program
from ..._target.target import Target, User

COMMAND_SECONDS = 20


class CannotAsk(Exception):
    """The manager is of a kind that we know, and does not answer."""


class NotStopped(Exception):
    """The manager has not said that it has stopped the program."""

    def __init__(self, why: str, command: str) -> None:
        super().__init__(why)
        self.command = command  # for a person to try


class Console:
    """Runs a manager's commands inside the container, as the manager's user.

    As root, it runs and reads only what no other user could replace.
    """

    def __init__(self, target: Target, seen: Observation, manager: Process) -> None:
        self.manager = manager
        self.seen = seen
        self._target = target
        self.environment = procfs.environment(manager.thread)
        self.cwd = procfs.link(f"/proc/{manager.thread}/cwd")
        self.executable = procfs.link(f"/proc/{manager.thread}/exe").removesuffix(" (deleted)")
        self.uid = self._id("uid")
        self._gid = self._id("gid")
        self.variables = self.own("HOME", "XDG_RUNTIME_DIR") if self.uid else {}

    def own(self, *names: str) -> dict[str, str]:
        """Return the named variables that the manager's own environment has."""
        return {name: self.environment[name] for name in names if name in self.environment}

    def find(self, name: str, *directories: str) -> str:
        path = self._target.call(lambda: find_program(name, directories, for_root=not self.uid))
        if path is None:
            raise CannotAsk(f"there is no {name}" + ("" if self.uid else " that only root can replace"))
        return path

    def existing(self, *candidates: str) -> str:
        """Return the first of these paths that exists. Raise CannotAsk if none does, or if root could not trust it."""

        def look() -> str:
            for path in candidates:
                try:
                    if paths.only_root_can_replace(path) or self.uid:
                        return path
                except OSError:
                    continue
                raise CannotAsk(f"it runs as root, and another user could replace {path}")
            raise CannotAsk(f"there is no {candidates[0]}")

        return self._target.call(look)

    def run(self, *argv: str, feed: bytes = b"") -> CommandResult:
        return self._target.run(argv, COMMAND_SECONDS, User(self.uid, self._gid, self.variables), feed)

    def ask(self, *argv: str) -> str:
        result = self.run(*argv)
        if result.status != 0:
            raise CannotAsk(result.last_line)
        return result.output

    def tell(self, *argv: str, feed: bytes = b"", already_stopped_pattern: str | None = None) -> None:
        """Run a command that stops a program. Raise NotStopped unless it says that the program is stopped."""
        result = self.run(*argv, feed=feed)
        complains_in_vain = already_stopped_pattern is not None and re.search(already_stopped_pattern, result.output)
        if result.status is None or (result.status != 0 and not complains_in_vain):
            raise NotStopped(result.last_line or f"exit status {result.status}", self.spelled(*argv))

    def spelled(self, *argv: str) -> str:
        """Return the command as a person would type it, to run it in the container as the manager's user."""
        user = self.seen.user_names.get(self.uid, str(self.uid))
        variables = [f"{name}={value}" for name, value in self.variables.items() if name != "HOME"]
        words = ["env", *variables, *argv] if variables else list(argv)
        if self.uid:
            words = ["runuser", "-u", user, "--", *words]
        return self._target.vantage.command(*words)

    def _id(self, kind: str) -> int:
        """Return the manager's uid or gid in the container. For a setuid-root program, that of the user who ran it."""
        rows = self._target.id_map(kind)
        outer = procfs.fields(f"/proc/{self.manager.pid}/status").get(kind.title(), "").split()
        ids = [procfs.inner_uid(int(word), rows) for word in outer]
        if not ids or None in ids:
            raise CannotAsk("its user is not one of the container's")
        return next((number for number in ids if number), 0)


@dataclass(frozen=True)
class ManagedProgram:
    """One of a manager's programs. It is stopped once its main process has ended."""

    manager: str
    name: str
    main: Process
    console: Console
    control: Sequence[str]  # the manager's command, with the options that reach this very manager
    handle: str  # the word by which that command knows the program
    start_again: str  # a command for a person
    hides_exit: bool = False  # the manager must not learn of the exit before it is told to stop
    takes_along: Sequence[Process] = ()  # the other processes that the manager ends with the program
    takes_along_when: str = "when the job ends"
    warnings: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.name} of {self.manager}"


class Manager(Protocol):
    """What each file of this folder offers."""

    def recognises(self, parent: Process, child: Process) -> bool:
        """Tell whether `parent` is this manager, and may run `child` as one of its programs."""

    def find(self, console: Console, main: Process) -> ManagedProgram | None:
        """Return the program of which `main` is the main process, or None if nothing would start it again.

        Raise CannotAsk if the manager does not say. Change nothing.
        """

    def stop(self, program: ManagedProgram, reveal_exit: Callable[[], None]) -> bool:
        """Stop the program, and return False if it needs no stop. Raise NotStopped if that fails.

        A manager whose stop waits for the program's exit calls `reveal_exit`, which ends our hiding of that exit.
        """
