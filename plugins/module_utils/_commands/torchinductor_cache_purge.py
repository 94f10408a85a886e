# SPDX-License-Identifier: GPL-3.0-or-later
"""The module torchinductor_cache_purge: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._caches.purge import purge_all
from .answer import of_outcomes
from .request import Request
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request, to_change=True) as session:
        purge_all(session)
    return of_outcomes(request, session.outcomes, unread=True)
