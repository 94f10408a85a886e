# SPDX-License-Identifier: GPL-3.0-or-later
"""The two read-only jobs: asserting a clean baseline, and listing holders."""

from __future__ import annotations

from .._core import decide, readiness
from .._core.errors import Reason, Refusal
from .._core.model import Observation
from .._core.policy import starting
from .._core.text import listing
from .._system.clock import Deadline
from .journal import Journal
from .site import Container, Site
from .target import Target
from .verify import observe_until, verify


def assert_clean(site: Site, container: Container) -> None:
    if container.vmid is not None:
        Journal.require_no_restart(container.vmid)
    target = Target(site, container)
    deadline = Deadline(site.request["wait"])
    seen = target.observe()
    refusal = decide.verdict(seen, target.tolerance_mib)
    if refusal and refusal.reason is not Reason.CANNOT_VERIFY and not deadline.passed:
        container.outcome.waiting(f"waiting up to {deadline.seconds:g} s: {refusal.message}")
        seen = observe_until(target, deadline, lambda now: decide.verdict(now, target.tolerance_mib) is None)
    warn_of_unseen(target, seen)
    verify(target, seen, deadline)


def list_holders(site: Site, container: Container) -> None:
    target = Target(site, container)
    seen = target.observe()
    warn_of_unseen(target, seen)
    refusal: Refusal | None = decide.verdict(seen, target.tolerance_mib) or readiness.health_refusal(seen)
    if refusal:
        raise refusal


def warn_of_unseen(target: Target, seen: Observation) -> None:
    """What a clean reading does not rule out."""
    loading = starting(seen)
    if loading:
        target.outcome.warn(f"torch runs without a GPU context, and may still take a card: {listing(loading)}")
    hidden = [process for process in seen.members if process.unreadable]
    if hidden:
        target.outcome.warn(f"could not be inspected: {listing(hidden, 3)}")
