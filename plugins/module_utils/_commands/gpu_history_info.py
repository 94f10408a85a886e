# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_history_info: its steps, in order."""

from __future__ import annotations

import itertools
from typing import Any

from .._history import history, past
from .._outcome.outcome import Outcome
from .._outcome.results import Listed
from .._request.request import Request
from .._target.target import Target
from .answer import of_history
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(list_history)
    return of_history(request, session.outcomes)


def list_history(session: Session, target: Target, outcome: Outcome) -> None:
    events: list[dict[str, Any]] = []
    outcome.add(Listed(events))
    entries = history.entries(target.vmid)
    for path, entry in itertools.islice(entries, session.request.history_limit):
        try:
            events.append(past.event(path, entry))
        except (KeyError, TypeError, ValueError):
            outcome.warn(f"{path} is damaged, or of a newer release")
    if next(entries, None):
        outcome.warn("there are older entries; raise gpu_reset_history_limit to see them")
