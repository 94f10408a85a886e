# SPDX-License-Identifier: GPL-3.0-or-later
"""Reading a machine's history. The container need not run."""

from __future__ import annotations

import itertools

from .._history import history
from .._outcome.outcome import Outcome
from .._target.machine import Machine
from .session import Session


def list_history(session: Session, machine: Machine, outcome: Outcome) -> None:
    outcome.history = []
    entries = history.entries(machine.vmid)
    for path, entry in itertools.islice(entries, session.request.history_limit):
        try:
            outcome.history.append(entries.event(path, entry))
        except (KeyError, TypeError, ValueError):
            outcome.warn(f"{path} is damaged, or of a newer release")
    if next(entries, None):
        outcome.warn("there are older entries; raise gpu_reset_history_limit to see them")
