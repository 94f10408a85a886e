# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_reset: its steps, in order."""

from __future__ import annotations

from typing import Any

from .answer import of_outcomes
from .request import Request
from .resetting import reset_containers


def run(request: Request) -> dict[str, Any]:
    return of_outcomes(request, reset_containers(request))
