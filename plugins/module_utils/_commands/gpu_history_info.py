# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_history_info: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._steps.history import list_history
from .._steps.request import Request
from .._steps.result import of_outcomes
from .._steps.session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(list_history)
    return of_outcomes(request, session.outcomes, unread=True)
