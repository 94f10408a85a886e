# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_history_info: its steps, in order."""

from __future__ import annotations

from typing import Any

from .answer import of_outcomes
from .listing import list_history
from .request import Request
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(list_history)
    return of_outcomes(request, session.outcomes, unread=True)
