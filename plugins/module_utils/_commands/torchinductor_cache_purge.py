# SPDX-License-Identifier: GPL-3.0-or-later
"""The module torchinductor_cache_purge: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._caches.purge import Purge, Users
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._target.machine import Machine
from .answer import of_outcomes
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request, to_change=True) as session:
        purge_all(session)
    return of_outcomes(request, session.outcomes, unread=True)


def purge_all(session: Session) -> None:
    users = Users()

    def purge(_: Session, machine: Machine, outcome: Outcome) -> None:
        machine.require_not_held()
        machine.require_no_restart()
        if session.request.means_all:
            machine.require_gpu(machine.system().devices())
        Purge(machine, outcome, session.request.purge, users).run()

    session.each(purge)
