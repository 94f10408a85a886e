# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_launch: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._launch.launch import Launch
from .._model.errors import bad_input
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._target.machine import Container, Machine
from .answer import of_outcomes
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(launch)
    return of_outcomes(request, session.outcomes)


def launch(session: Session, machine: Machine, outcome: Outcome) -> None:
    if not isinstance(machine, Container):
        raise bad_input("vmid is empty", "name the container")
    machine.require_not_held()
    machine.require_no_restart()
    Launch(machine, Observer(machine, session.sensors, outcome, by_contexts=True), outcome, session.request).run()
