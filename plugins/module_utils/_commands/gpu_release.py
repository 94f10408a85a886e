# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_release: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._steps.request import Request
from .._steps.reset import reset_all
from .._steps.result import of_outcomes


def run(request: Request) -> dict[str, Any]:
    return of_outcomes(request, reset_all(request))
