# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_history_info: its steps, in order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from .._history import history, past
from .._linux import store
from .._model.errors import Refusal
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
    for path in history.paths(target.vmid, options.since):
        try:
            entry = store.read(path, partial(past.event, path))
        except Refusal as refusal:  # one entry of a newer release hides no other
            outcome.warn(refusal.message)
            continue
        if entry and (not options.user or (entry := _of_user(entry, options.user))):
            yield entry


def _of_user(entry: HistoryRow, user: str) -> HistoryRow | None:
    own = [job for job in entry["jobs"] if job["user"] == user]
    is_own_run = entry["run_event"] is not None and entry["run_event"]["user"] == user
    return {**entry, "jobs": own} if own or is_own_run else None
