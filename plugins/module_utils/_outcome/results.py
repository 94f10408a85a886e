# SPDX-License-Identifier: GPL-3.0-or-later
"""What each step adds to a container's outcome. A field is a key of its row, unless it is None."""

from __future__ import annotations

from typing import Any, NamedTuple, Union


class Passed(NamedTuple):
    """The verification has let these cards through."""

    cuda_visible_devices: str
    claim: str | None = None


class Purged(NamedTuple):
    """What became of each cache."""

    caches: list[dict[str, Any]]


class Launched(NamedTuple):
    """The run that was started or found."""

    launch: dict[str, Any]


class RunsFound(NamedTuple):
    """The runs that we have launched there, newest first."""

    runs: list[dict[str, Any]]


class Listed(NamedTuple):
    """What was ended there, newest first."""

    history: list[dict[str, Any]]


class RestartEnds(NamedTuple):
    """The processes besides the holders that a restart ends."""

    restart_ends: list[dict[str, Any]]


class Carried(NamedTuple):
    """How much of /dev/shm a restart has kept."""

    shm_carried_bytes: int


class Parked(NamedTuple):
    """Where the /dev/shm of an earlier boot still waits."""

    shm_parked_at: str


class LeftDown(NamedTuple):
    """A restart of ours has stopped the container, and not started it."""

    left_down: bool = True


class Unverified(NamedTuple):
    """The module was away from the node, and read no card."""

    verified: bool = False


Result = Union[Passed, Purged, Launched, RunsFound, Listed, RestartEnds, Carried, Parked, LeftDown, Unverified]
