# SPDX-License-Identifier: GPL-3.0-or-later
"""What we ask of Proxmox, whichever way we reach it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from .._linux.clock import Deadline
from .._model.errors import Refusal
from .guest_config import parse_tags
from .tasks import ProxmoxTask, Upid

_STATUS_SECONDS = 5


class InternalError(Refusal):
    """Proxmox answered with status 500."""


class Unanswered(Refusal):
    """Proxmox could not be reached, and did not get the request."""


class AnswerLost(Unanswered):
    """No answer came, but the request may have been carried out."""


@dataclass(frozen=True)
class Status:
    """A container, as Proxmox sees it now."""

    running: bool
    pid: int | None = None
    ha_state: str | None = None  # None if HA does not manage the container
    lock: str = ""
    name: str = ""
    tags: frozenset[str] = frozenset()
    template: bool = False

    @classmethod
    def parse(cls, answer: dict[str, Any]) -> Status:
        ha = answer.get("ha") or {}
        return cls(
            running=answer.get("status") == "running",
            pid=int(answer["pid"]) if answer.get("pid") else None,
            ha_state=ha.get("state", "unknown") if ha.get("managed") else None,
            lock=answer.get("lock", ""),
            name=answer.get("name", ""),
            tags=parse_tags(answer.get("tags", "")),
            template=bool(answer.get("template")),
        )


class Backend(ABC):
    """One way to reach Proxmox, with one identity."""

    identity: str
    node: str

    @abstractmethod
    def request(self, vmid: int, action: str) -> Upid:
        """Ask Proxmox to `stop` or `start` the container, and return the id of that task."""

    @abstractmethod
    def read_status(self, vmid: int) -> Status: ...

    def status(self, vmid: int) -> Status:
        """Return the container's status, and try again for some seconds if Proxmox has an internal error.

        During a stop, Proxmox now and then fails to read the container's figures.
        """
        for _poll in Deadline(_STATUS_SECONDS).polls():
            try:
                return self.read_status(vmid)
            except InternalError as error:
                if "does not exist" in error.message:
                    raise
                failure = error
        raise Unanswered(failure.reason, failure.message, failure.advice)

    @abstractmethod
    def guests(self) -> dict[int, tuple[str, str]]:
        """Return the node and the type of each guest that we may see, by vmid."""

    @abstractmethod
    def task(self, upid: Upid) -> ProxmoxTask: ...

    @abstractmethod
    def tasks(self, vmid: int) -> list[Upid]:
        """Return the container's tasks that we may see, oldest first."""

    def node_of(self, vmid: int) -> str | None:
        return self.guests().get(vmid, (None,))[0]

    def authorize(self, vmid: int, *, to_change: bool) -> Status | None:  # noqa: ARG002
        """Refuse unless our identity may look at the container, or change it.

        Return the container's status if the API had to be asked.
        """
        return None

    def require(self, vmid: int, *privileges: str) -> None:  # noqa: B027
        """Refuse unless our identity has these further privileges on the container."""

    def hang_up(self) -> None:  # noqa: B027
        """Close the connections to Proxmox, which must not be shared with a fork."""
