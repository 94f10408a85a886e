# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_holder_info: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._gate import choice, fitness
from .._gate.verdict import verdict
from .._gate.verification import warn_of_unseen
from .._jobs.policy import importing
from .._launch import following
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._proxmox.guest_config import HOLD_TAG
from .._request.request import Request
from .._target.target import Target
from .answer import of_cards
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.sensors.ask_for_py_spy([target.vmid for target, _ in session.visits], for_leftovers=True)
        session.each(list_holders)
    return of_cards(request, session.outcomes, only_looks=True)


def list_holders(session: Session, target: Target, outcome: Outcome) -> None:
    if HOLD_TAG in target.config.tags:
        outcome.add({"held": True})
    observer = Observer(target, session.sensors, outcome)
    seen = observer.diagnosed(observer.observe())
    if found := following.standings(target, seen):
        outcome.add({"runs": list(map(following.row, found))})
    for warning in observer.keeping.warnings(seen, importing(seen)):
        outcome.warn(warning)
    warn_of_unseen(outcome, seen)
    refusal = verdict(seen, observer.tolerance_mib) or fitness.health_refusal(seen) or choice.claimed(seen, None)
    if refusal:
        raise refusal
