# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_holder_info: its steps, in order."""

from __future__ import annotations

from typing import Any

from .answer import of_outcomes
from .look import list_holders
from .request import Request
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.sensors.ask_for_reader([machine.vmid for machine, _ in session.visits], for_leftovers=True)
        session.each(list_holders)
    return of_outcomes(request, session.outcomes, looks=True)
