# SPDX-License-Identifier: GPL-3.0-or-later
"""The events of a run. Each goes to the node's history and to the messages, from the same value."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .._history import history, outbox
from .._model.advice import Part, playbook
from .._model.errors import Problem
from .._model.row_types import Event, RunRow
from .._model.run_verdict import advice_on
from .._model.runs import RunState, Standing, cause_of
from .._model.text import masked, printable_tree, timestamp
from .._outcome.outcome import Outcome
from . import records, run_rows
from .activities import Groups
from .looking import RunLook
from .record import Run
from .standing import EffectiveLimits, Sight


def tell(
    run: Run,
    kind: str,
    row: RunRow,
    asked_by: Mapping[str, Any],
    obstacle: Problem | None = None,
    advice: Sequence[Part] = (),
) -> None:
    """Tell of the run, which stands as `row` says."""
    # The message that a run was started again is about the attempt before.
    cause = (run.attempt.cause if kind == "started_again" else None) or cause_of(row)
    event: Event = {
        "kind": kind,
        "id": f"{run.name} {run.created} {run.attempt.number} {kind}",
        "run": run.name,
        "user": run.recipe.user,
        "command": row["command"],
        "attempt": run.attempt.number,
        "state": cause["state"],
        "why": cause["why"],
        "where": cause["where"],
        "log": cause["log"],
        "error": [] if kind == "recovered" else cause["error"],
        "hints": cause["hints"],
        "retries_left": row["retries_left"],
        "failure": obstacle["message"] if obstacle else None,
        "advice": list(
            advice or (obstacle["advice"] if obstacle and kind == "blocked" else ()) or advice_on(row, run.vmid)
        ),
    }
    _write_down(run, event, asked_by)
    outbox.post(run.vmid, printable_tree(event))


def write_down_launch(run: Run, asked_by: Mapping[str, Any]) -> None:
    """Put a launch into the history. Whoever has asked for it needs no message."""
    event: Event = {
        "kind": "launched",
        "run": run.name,
        "user": run.recipe.user,
        "command": masked(run.recipe.command, run.recipe.secrets),
        "attempt": run.attempt.number,
        "log": run.attempt.log,
    }
    with contextlib.suppress(OSError):
        _write_down(run, event, asked_by)


def _write_down(run: Run, event: Event, asked_by: Mapping[str, Any]) -> None:
    entry = {"time": timestamp(time.time()), "asked_by": dict(asked_by), "jobs": [], "run_event": event}
    history.write(run.vmid, printable_tree(entry))


def tell_of_stop(
    look: RunLook, outcome: Outcome, why: str, *, kind: str = "ended", tells: bool = True, advice: Sequence[Part] = ()
) -> None:
    """Note that the run is no longer wanted, and tell its owner `why`. A full disk only costs that."""
    with contextlib.suppress(OSError), records.editing(look.run) as run:
        if run and run.wanted:
            run.unwant(time.time())
            run.attempt.told = "ended"
            if tells:
                row: RunRow = {**run_rows.row(look), "why": why, "state": "ended", "gave_up": False}
                if kind == "replaced":
                    advice = ["see the new run with ", playbook("gpu_runs.yml", vmid=run.vmid, gpu_run=run.name)]
                tell(run, kind, row, outcome.asked_by, advice=advice)


def tell_of_move(run: Run, outcome: Outcome, node: str) -> None:
    """Give up a run whose container is on another `node` now."""
    why = f"its container has moved to {node}, which has no record of it"
    standing = Standing(RunState.INTERRUPTED, why)
    look = RunLook(run, Groups(), Sight(), EffectiveLimits(), standing, [], [], [])
    tell_of_stop(look, outcome, why, advice=["launch it again there, with ", playbook("relaunch.yml", vmid=run.vmid)])
