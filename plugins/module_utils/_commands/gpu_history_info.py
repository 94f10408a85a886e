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
from .._model.row_types import Event, HistoryRow, JobRow
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._target.target import Target
from .answer import of_history
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.on_each_target(list_history)
    return of_history(request, session.outcomes)


def list_history(session: Session, target: Target, outcome: Outcome) -> None:
    entries = _entries(target, outcome, session.request)
    outcome.add({"history": list(itertools.islice(entries, session.request.history.limit))})
    if next(entries, None):
        outcome.warn("there are older entries; raise gpu_reset_history_limit to see them")


def _entries(target: Target, outcome: Outcome, request: Request) -> Iterator[HistoryRow]:
    for path in history.paths(target.vmid, request.history.since):
        try:
            entry = store.read(path, partial(past.event, path))
        except Refusal as refusal:  # one entry of a newer release hides no other
            outcome.warn(refusal.message)
            continue
        if entry and (entry := _narrowed(entry, request.history.user, request.run.name)):
            yield entry


def _narrowed(entry: HistoryRow, user: str | None, run_name: str) -> HistoryRow | None:
    """Return the part of the entry that is about this user and this run, where one is given."""
    if not (user or run_name):
        return entry

    def is_meant(subject: JobRow | Event) -> bool:
        return (not user or subject["user"] == user) and (not run_name or subject["run"] == run_name)

    jobs = list(filter(is_meant, entry["jobs"]))
    return {**entry, "jobs": jobs} if jobs or (entry["run_event"] and is_meant(entry["run_event"])) else None
