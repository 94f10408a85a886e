# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's record of each run that we launch. It lies under /run and is root's alone, as it has the variables."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import os
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from .._linux import procfs, state
from .._linux.clock import Deadline
from .._model.errors import Reason, Refusal
from .._model.programs import LAUNCH_PREFIX
from .._model.text import inherited_secrets, possible_secrets

FORMAT = 1
MARK = "CLEANSLATE_GPU_LAUNCH"  # a variable that all processes of a run inherit
BY_A_RESET, FOR_A_RETRY = "reset", "watchdog"  # why we have ended a run
_MOST_ENDED = 20
_LOCK_SECONDS = 60


@dataclass
class Recipe:
    """How a run is started."""

    command: str = field(repr=False)  # a shell line
    user: str
    uid: int
    gid: int
    home: str
    folder: str
    shell: str = "/bin/sh"
    log: str | None = None  # None: a new file in `home` each time
    env: dict[str, str] = field(default_factory=dict, repr=False)
    # For a job that is started as it ran, in place of a login:
    inherited: dict[str, str] | None = field(default=None, repr=False)
    groups: list[int] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)  # as prlimit takes them
    umask: str = ""
    no_new_privileges: bool = False

    @property
    def mark(self) -> str:
        """Equal for equal runs."""
        return LAUNCH_PREFIX + hashlib.sha256(repr([self.command, self.uid, self.folder]).encode()).hexdigest()[:16]

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*possible_secrets(self.env), *inherited_secrets(self.inherited or {}))


class Exit(NamedTuple):
    """What the run's keeper has said. That is the container's word."""

    awaited: bool = False  # the keeper is still there
    started: bool = False
    status: int | None = None
    signalled: bool = False  # the keeper itself got SIGINT or SIGTERM
    at: float = 0  # when it last spoke, in seconds since the epoch
    complaint: str = ""  # why it did not get as far as the command


@dataclass
class Run:
    """One launch, or one job that the watchdog has taken on."""

    vmid: int | None
    recipe: Recipe
    boot: list[int] = field(default_factory=list)  # pid and start time of the container's init
    cards: list[str] = field(default_factory=list)  # UUIDs
    sharers: list[int] = field(default_factory=list)  # the pids that had contexts on those before it
    log: str = ""
    started: float = 0  # seconds since the epoch
    listener: list[int] = field(default_factory=list)  # pid and start time of the process that hears the keeper
    adopted: list[int] = field(default_factory=list)  # those of the job's head, if we did not launch it
    attempt: int = 1
    retries: int | None = None  # as given at the launch
    retries_used: int = 0
    ended_by: str = ""
    format: int = FORMAT

    @property
    def exit_path(self) -> str:
        return f"{_directory(self.vmid)}/{self.recipe.mark}.exit"

    def exit(self) -> Exit:
        awaited = bool(self.listener) and procfs.is_running(*self.listener)  # first, or it could end between the two
        try:
            said, at = procfs.text(self.exit_path), os.stat(self.exit_path).st_mtime
        except FileNotFoundError:
            return Exit()
        status, started = re.search(r"^exit (\d{1,3})$", said, re.MULTILINE), "started\n" in said
        complaint = "" if started else said.strip()[-300:]
        return Exit(
            awaited and not status, started, int(status[1]) if status else None, "signalled\n" in said, at, complaint
        )

    def save(self) -> None:
        state.write_json(_path(self.vmid, self.recipe.mark), asdict(self), synced=False)


def load_all(vmid: int | None) -> list[Run]:
    """Return them newest first. A damaged record has no run."""
    found = []
    for path in glob.glob(f"{_directory(vmid)}/*.json"):
        with contextlib.suppress(ValueError, TypeError, KeyError):
            stored = json.loads(procfs.text(path))
            if stored["format"] != FORMAT:
                message = f"the record {path} has format {stored['format']}, of a newer release"
                raise Refusal(Reason.CANNOT_VERIFY, message, "upgrade the collection, or remove that file")
            found.append(Run(**{**_known(Run, stored), "recipe": Recipe(**_known(Recipe, stored["recipe"]))}))
    return sorted(found, key=lambda run: run.started, reverse=True)


def load(vmid: int | None, mark: str) -> Run | None:
    return next((run for run in load_all(vmid) if run.recipe.mark == mark), None)


def locked(vmid: int | None) -> contextlib.AbstractContextManager[int]:
    """Return the lock under which a container's records change."""
    return state.locked(f"launch-{vmid or 'local'}", Deadline(_LOCK_SECONDS), "another launch", lambda _: None)


def set_ended(vmid: int | None, marks: Collection[str], why: str) -> None:
    if any(run.recipe.mark in marks for run in load_all(vmid)):
        with locked(vmid):
            for run in (run for run in load_all(vmid) if run.recipe.mark in marks):
                run.ended_by = why
                run.save()


def drop_oldest(vmid: int | None) -> None:
    for run in [run for run in load_all(vmid) if not run.exit().awaited][_MOST_ENDED:]:
        for path in (_path(vmid, run.recipe.mark), run.exit_path):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def secrets(vmid: int | None) -> tuple[str, ...]:
    """Return all that our launches have put into the container and that could be a secret."""
    return tuple({secret for run in load_all(vmid) for secret in run.recipe.secrets})


def _known(kind: type[Run] | type[Recipe], stored: dict[str, Any]) -> dict[str, Any]:
    return {key.name: stored[key.name] for key in fields(kind) if key.name in stored}


def _directory(vmid: int | None) -> str:
    return f"{state.RUN_DIRECTORY}/runs/{vmid or 'local'}"


def _path(vmid: int | None, mark: str) -> str:
    return f"{_directory(vmid)}/{mark}.json"
