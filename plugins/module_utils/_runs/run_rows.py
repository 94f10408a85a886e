# SPDX-License-Identifier: GPL-3.0-or-later
"""A run as a row shows it, and what the controller needs to know of it besides."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from .._model.row_types import AttemptRow, RunRow
from .._model.run_verdict import verdict_on
from .._model.runs import RunFacts, RunState
from .._model.text import masked, timestamp
from .._outcome.outcome import Outcome
from .._target import logs
from .endings import blames_a_peer, error_lines
from .looking import RunLook
from .standing import is_at_work


def row(look: RunLook) -> RunRow:
    run = look.run
    standing = look.standing
    secrets = run.recipe.secrets
    shown: RunRow = {
        "name": run.name,
        "command": masked(run.recipe.command, secrets),
        "user": run.recipe.user,
        "log": run.attempt.output or run.attempt.log,
        **standing._replace(why=masked(standing.why, secrets)).row(),
        "wanted": run.wanted,
        "attempt": run.attempt.number,
        "gpus": look.gpus,
        "age_seconds": max(0, int(time.time() - run.created)),
        "started": timestamp(run.attempt.started),
        "ended": timestamp(look.ended_at) if look.ended_at else None,
        "exit_status": look.sight.exit.deciding_status(run.attempt.excused),
        "where": _where(look),
        "log_tail": look.log_lines[-logs.TAIL_LINES :],
        "error": error_lines(look.log_lines),
        "hints": look.hints,
        "attempts": [*run.earlier, attempt_row(look)],
    }
    if run.together:
        shown["together"] = run.together
    return shown


def _where(look: RunLook) -> str | None:
    if look.standing.state is not RunState.STUCK:
        return None
    stacks = (stack for job in (*look.groups.jobs, *look.groups.programs) for stack in job.findings.stacks)
    return next((stack["where"] for stack in stacks), None)


def attempt_row(look: RunLook) -> AttemptRow:
    attempt = look.run.attempt
    return {
        "number": attempt.number,
        "started": timestamp(attempt.started),
        "ended": timestamp(look.ended_at) if look.ended_at else None,
        "state": look.standing.state.value,
        "why": masked(look.standing.why, look.run.recipe.secrets),
        "log": attempt.output or attempt.log,
    }


def facts(look: RunLook) -> RunFacts:
    attempt = look.run.attempt
    programs = [member for member in look.sight.members if not member.is_chores]
    return RunFacts(
        told=attempt.told,
        is_a_retry=attempt.cause is not None,
        works=is_at_work(look.standing, look.sight),
        has_live_work=any(not member.is_zombie for member in programs),
        created=look.run.created,
        ended_at=look.ended_at,
        is_stalled=any(member.stalled_seconds is not None for member in programs),
        blames_a_peer=blames_a_peer(error_lines(look.log_lines)),
    )


def add_to(outcome: Outcome, rows: Sequence[RunRow], run_facts: Mapping[str, RunFacts]) -> None:
    """Put the runs into the container's outcome, and let them decide its reason code."""
    outcome.add({"runs": list(rows)})
    outcome.handover.runs = {name: vars(known) for name, known in run_facts.items()}
    problems = {name: known.problem for name, known in run_facts.items() if known.problem}
    outcome.runs_verdict = verdict_on(rows, problems, outcome.address.vmid)
