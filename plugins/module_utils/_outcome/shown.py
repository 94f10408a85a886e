# SPDX-License-Identifier: GPL-3.0-or-later
"""An outcome as the row that a module returns. All its text is printable."""

from __future__ import annotations

from typing import Any, get_args

from .._model.errors import NotATarget, Reason
from .._model.text import printable_tree
from . import rows
from .outcome import MAX_LISTED, Evidence, Outcome, listed_jobs
from .results import Launched, Result

Row = dict[str, Any]

# In a row only where they apply.
OPTIONAL_KEYS = (
    *("name", "cluster", "backend", "identity", "moved_to", "evidence", "evidence_file"),
    *(key for result in get_args(Result) for key in result._fields),
)


def without_cards(outcome: Outcome) -> Row:
    """Return the row of a command that reads no card. It has a reason only if it has failed."""
    refusal = outcome.refusal
    row = {**outcome.facts(), "message": "", "details": [], "advice": "", "refused": False, "skippable": False}
    if refusal:
        row.update(reason=refusal.reason.value, message=refusal.message, details=refusal.details, advice=refusal.advice)
        row.update(refused=True, skippable=isinstance(refusal, NotATarget))
    shown: Row = printable_tree(row)
    return shown


def with_cards(outcome: Outcome) -> Row:
    row = {**outcome.story(), **_cards(outcome), "ready": outcome.ready}
    if outcome.refusal is None:
        reason, row["message"] = _without_refusal(outcome)
        row["reason"] = reason.value
    if outcome.evidence:
        row["evidence"] = evidence(outcome)
    if outcome.evidence_file:
        row["evidence_file"] = outcome.evidence_file
    return {**without_cards(outcome), **printable_tree(row)}


def evidence(outcome: Outcome) -> Row:
    facts, jobs = outcome.evidence or Evidence({}, {})
    shown: Row = printable_tree({**facts, "jobs": outcome.ended.rows_with(jobs)})
    return shown


def _without_refusal(outcome: Outcome) -> tuple[Reason, str]:
    latest = outcome.readings.latest
    if outcome.is_prediction:
        return Reason.DIRTY, "; ".join(outcome.story()["plan"])
    if launched := outcome.result(Launched):
        return Reason.LAUNCHED, rows.launch_sentence(launched.launch)
    return (Reason.KEPT, rows.kept_sentence(latest)) if latest and latest.kept else (Reason.CLEAN, "")


def _cards(outcome: Outcome) -> Row:
    """Return the cards and what was on them at first, and the jobs with a card that came later and were ended."""
    first = outcome.readings.first
    if first is None:
        return {key: [] for key in ("gpus", "lost_gpus", "holders", "monitors", "jobs")}
    jobs = outcome.ended.rows_with({job.head.key: rows.job(job, first) for job in listed_jobs(first)})
    return {
        "gpus": [rows.gpu(card, first, outcome.readings.latest) for card in first.cards],
        "lost_gpus": list(first.missing),
        "holders": [rows.holder(holder, first) for holder in first.holders[:MAX_LISTED]],
        "monitors": [rows.holder(holder, first) for holder in first.monitors[:MAX_LISTED]],
        "jobs": [
            {key: value for key, value in job.items() if key not in ("log_tail", "signs")}
            for job in jobs
            if job["kind"] != rows.CPU_JOB
        ],
    }
