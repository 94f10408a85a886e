# SPDX-License-Identifier: GPL-3.0-or-later
"""What a role and a module tell each other besides options and rows. Both sides import these types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from .advice import Part
from .row_types import Event, Row, Together
from .runs import Offer


@dataclass
class Handover:
    """What a role's next step needs to know. It is data, and is never shown."""

    advice: list[Part] = field(default_factory=list)  # the row's own, for the controller to spell
    job_caches: list[str] = field(default_factory=list)  # encoded places
    would_end: list[int] = field(default_factory=list)
    ends_live_job: bool = False
    ends_hung_job: bool = False
    ends_idle_job: bool = False
    events: list[Event] = field(default_factory=list)  # for the controller to deliver
    acted: bool = False  # something was ended, so a job that is there afterwards has come back
    would_lose: list[str] = field(default_factory=list)  # `shm` and `tmp`, if a restart would take their data
    is_here: bool = False  # the node has this container
    looked_up: bool = False  # the API has nothing against a reset
    awaits_verification: bool = False  # restarted through the API
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by name, each a RunFacts
    is_busy: bool = False  # somebody is resetting the container, or acting on its runs
    offer: Offer | None = None
    ends_part_of: str = ""  # the id of the run on several machines to which all its live jobs belong
    peers: dict[str, str] = field(default_factory=dict)  # the cluster's nodes, with their addresses

    @classmethod
    def of(cls, row: Row) -> Handover:
        return cls(**row["_handover"])

    def for_next_module(self) -> Handover:
        """Return the part with which a later module run begins."""
        return Handover(job_caches=list(self.job_caches), would_end=list(self.would_end), acted=self.acted)


class PassedGate(TypedDict):
    """The cards that a verification has let through, and the name under which it has claimed them."""

    cards: str
    claim: str


@dataclass(frozen=True)
class RoleInput:
    """What a role knows from the inventory and from its earlier steps. Containers are keyed by `key_of`."""

    names: Mapping[str, str] = field(default_factory=dict)  # what the inventory calls each container
    exclude: Sequence[str] = ()  # from `all`: containers that another call serves
    cluster: str = ""  # the one that a followed container must be in
    confirmed: Sequence[str] | None = None  # after a count, the only containers whose live jobs may be ended
    earlier: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each a Handover
    counts: bool = False  # only look for live jobs, as in check mode
    remote: bool = False  # use the API alone, even on a node
    hold_was_read: bool = False  # from inside: the API has shown that the container is not held
    restarted: bool = False  # from inside: the controller has just restarted it
    playbook: str = ""
    watches: bool = False  # a pass of the watchdog
    orders: Mapping[str, Sequence[Mapping[str, Any]]] | None = None  # for gpu_run, each an Order
    then: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # for gpu_run, the steps before a start
    together: Mapping[str, Together] | None = None  # for a launch on several machines; empty until the parts have met
    run_name: str = ""  # on which those parts have agreed
    notifies: bool = False  # the controller delivers events
    gates: Mapping[str, PassedGate] = field(default_factory=dict)
    gated: bool = False  # launch only in those containers


def key_of(vmid: int | None) -> str:
    return str(vmid or "local")
