# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_launch: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._launch.launch import Launch
from .._model.errors import bad_input
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._restart.status import require_no_restart
from .._target.container import Container
from .._target.target import Target
from .answer import of_cards
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(launch)
    return of_cards(request, session.outcomes)


def launch(session: Session, target: Target, outcome: Outcome) -> None:
    if not isinstance(target, Container):
        raise bad_input("vmid is empty", "name the container")
    target.require_not_held()
    require_no_restart(target)
    Launch(target, Observer(target, session.sensors, outcome, by_contexts=True), outcome, session.request).run()
