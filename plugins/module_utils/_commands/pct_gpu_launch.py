# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_launch: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._steps.launch import launch
from .._steps.request import Request
from .._steps.result import of_outcomes
from .._steps.session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(launch)
    return of_outcomes(request, session.outcomes)
