# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_reset: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._steps.request import Request
from .._steps.reset import reset_containers
from .._steps.result import of_outcomes


def run(request: Request) -> dict[str, Any]:
    return of_outcomes(request, reset_containers(request))
