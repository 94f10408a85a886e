# SPDX-License-Identifier: GPL-3.0-or-later
"""What the node remembers of a run. A record holds facts and wishes, and never a verdict."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .._model.row_types import AttemptRow, Together
from .._model.runs import Cause, RunLimits
from .._model.text import inherited_secrets, possible_secrets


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

    def does_the_same_as(self, other: Recipe) -> bool:
        return self._work == other._work

    @property
    def _work(self) -> list[object]:
        return [self.command, self.uid, self.folder, self.env, self.inherited]

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*possible_secrets(self.env), *inherited_secrets(self.inherited or {}))


@dataclass
class Attempt:
    """One start of a run."""

    number: int = 1
    started: float = 0  # seconds since the epoch
    boot: list[Any] = field(default_factory=list)  # tells the container's boot from every other
    # Where its members are. Without a cgroup, they are these processes (pid and start time) with their descendants.
    cgroup: str = ""
    heads: list[list[int]] = field(default_factory=list)
    # Where its shell's reports arrive, and the process of the node that writes them down. An adopted job has neither.
    status_file: str = ""
    listener: list[int] = field(default_factory=list)
    log: str = ""
    oom_kills: int | None = None  # the container's count at the start
    cause: Cause | None = None  # what became of the attempt before, if this one is a retry

    # Learnt by looking:
    has_taken_a_card: bool = False
    outlived_report: float | None = None  # when its shell reported a status after which the training went on
    output: str = ""  # the file to which its job's errors go, if that is not `log`
    echoes: list[str] = field(default_factory=list)  # how the lines begin that its shell scripts print
    excused: list[str] = field(default_factory=list)  # failures of helpers, which the training has outlived
    due_since: float | None = None  # when a pass first found that it needs a retry
    told: str = ""  # the kind of the last event about it

    # Done by us:
    retry_begun: bool = False  # we have signalled it in order to start it again
    stopped_by: str = ""  # who has ended it for good
    stopped_at: float = 0


@dataclass
class Run:
    """A launched run, or a job that the watchdog has been told to watch."""

    vmid: int | None
    name: str
    recipe: Recipe
    limits: RunLimits = field(default_factory=RunLimits)
    wanted: bool = True
    unwanted_since: float = 0
    created: float = 0
    container_birth: int = 0  # tells its container from a later one with the same id
    given_cards: list[str] = field(default_factory=list)  # UUIDs, as in CUDA_VISIBLE_DEVICES
    used_cards: list[str] = field(default_factory=list)
    sharers: list[int | str] = field(default_factory=list)  # the pids and the runs with which it has shared its cards
    has_ranks_elsewhere: bool = False  # on other machines
    retries_used: int = 0
    attempt: Attempt = field(default_factory=Attempt)
    earlier: list[AttemptRow] = field(default_factory=list)
    together: Together | None = None

    @property
    def cards(self) -> list[str]:
        """Return the cards that the run has used, or all that it was given if it has not been seen on a card."""
        return self.used_cards or self.given_cards

    def unwant(self, now: float) -> None:
        if self.wanted:
            self.wanted = False
            self.unwanted_since = now

    def mark_stopped(self, by: str, now: float) -> None:
        """Note that we have ended the attempt for good, at the wish of `by`."""
        self.attempt.stopped_by = by
        self.attempt.stopped_at = now
        self.attempt.retry_begun = False


def run_from(stored: Mapping[str, Any]) -> Run:
    """Build a run from its stored form. Keys that this release does not know are ignored."""
    nested = {
        "recipe": Recipe(**known_fields(Recipe, stored["recipe"])),
        "limits": RunLimits(**known_fields(RunLimits, stored["limits"])),
        "attempt": Attempt(**known_fields(Attempt, stored["attempt"])),
    }
    return Run(**{**known_fields(Run, stored), **nested})


def known_fields(kind: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key.name: stored[key.name] for key in fields(kind) if key.name in stored}
