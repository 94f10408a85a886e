# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_history_info: its steps, in order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from .._history import history, past
from .._model.row_types import HistoryRow
from .._outcome.outcome import Outcome
from .._request.request import HistoryOptions, Request
from .._target.target import Target
from .answer import of_history
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(list_history)
    return of_history(request, session.outcomes)


def list_history(session: Session, target: Target, outcome: Outcome) -> None:
    options, events = session.request.history, _events(target, outcome, session.request.history)
    outcome.add({"history": list(itertools.islice(events, options.limit))})
    if next(events, None):
        outcome.warn("there are older entries; raise gpu_reset_history_limit to see them")


def _events(target: Target, outcome: Outcome, options: HistoryOptions) -> Iterator[HistoryRow]:
    for path, entry in history.entries(target.vmid, options.since):
        try:
            event = past.event(path, entry)
        except (KeyError, TypeError, ValueError):
            outcome.warn(f"{path} is damaged, or of a newer release")
            continue
        own = [job for job in event["jobs"] if job["user"] == options.user]
        if not options.user or own:
            yield {**event, "jobs": own} if options.user else event
