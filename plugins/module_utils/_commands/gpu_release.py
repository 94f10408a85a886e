# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_release: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._request.request import Request
from .answer import of_cards
from .resetting import reset_all


def run(request: Request) -> dict[str, Any]:
    return of_cards(request, reset_all(request))
