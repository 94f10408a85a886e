# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_launch: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._launch.launch import Launch
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._restart.status import require_no_restart
from .._target.target import Target
from .answer import of_cards
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(launch)
    return of_cards(request, session.outcomes)


def launch(session: Session, target: Target, outcome: Outcome) -> None:
    target.require_not_held()
    require_no_restart(target)
    observer = Observer(target, session.sensors, outcome, by_contexts=True)
    Launch(observer, outcome, session.request).run(session.planned_runs.get(target.vmid))
