# SPDX-License-Identifier: GPL-3.0-or-later
"""Cards, and the claims on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

MIB = 1 << 20
TOGETHER_PREFIX = "together-"  # of the claims of a run on several machines
MOST_IDLE_MIB = 256  # half of the smallest CUDA context, which must never pass for an idle floor


@dataclass(frozen=True)
class Card:
    """One GPU, as NVML has read it."""

    index: int
    uuid: str
    minor: int
    name: str = ""
    used_bytes: int | None = None
    total_bytes: int | None = None
    reserved_bytes: int = 0  # by the driver, for itself
    clients: Mapping[int, int | None] = field(default_factory=dict)  # NVML's pids, with their bytes
    mps_clients: frozenset[int] = frozenset()
    unreadable: str = ""  # why its memory proves nothing
    faults: tuple[str, ...] = ()
    fabric_pending: bool = False
    warnings: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()  # health checks that this driver or card lacks

    @property
    def used_mib(self) -> int | None:
        """Return the used MiB. They are rounded up, as nvidia-smi does, so that 0 means not a single byte."""
        return None if self.used_bytes is None else -(-self.used_bytes // MIB)

    @property
    def may_be_idle(self) -> bool:
        """Tell whether the card's memory could be the driver's own floor, as no CUDA context is that small."""
        return (self.used_mib or 0) <= MOST_IDLE_MIB and not self.clients

    def __str__(self) -> str:
        return f"GPU {self.index}"


class ClaimOwner(NamedTuple):
    """Who holds a claim. One playbook gives all its containers the same name, so the name alone is not enough."""

    name: str
    vmid: int | None

    def is_served_by(self, claim: Claim) -> bool:
        """Tell whether the claim is this owner's. The parts of one run share their claims, as they may share a card."""
        return claim.owner == self or (claim.owner.name == self.name and self.name.startswith(TOGETHER_PREFIX))


class ClaimingRun(NamedTuple):
    """A run that may yet take a card. It lives while its cgroup has members or, without one, while `pid` does."""

    name: str
    pid: int
    start: int
    cgroup: str = ""


class Claim(NamedTuple):
    """A card that is held for a launch. Times are seconds since the boot."""

    owner: ClaimOwner
    until: float
    settled: float | None  # when the verification that made the claim has passed
    known: list[int]  # the pids of the kept jobs that had the card already
    run: ClaimingRun | None = None
    spare_until: float | None = None  # when the claim ends, if the run has taken another card and not this one

    def seconds_left(self, now: float) -> int:
        return round(self.until - now)


class Gauge(NamedTuple):
    """The load of one card. All figures are percentages."""

    busy: float | None = None
    memory: float | None = None
    power: float | None = None  # of its limit as it left the factory
    sm: float | None = None
    math: float | None = None  # the busiest of its floating-point and tensor pipes
    shared: bool = False  # with another job
