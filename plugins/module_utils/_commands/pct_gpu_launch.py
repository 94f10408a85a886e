# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_launch: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._launch.launch import launch
from .answer import of_outcomes
from .request import Request
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(launch)
    return of_outcomes(request, session.outcomes)
