# SPDX-License-Identifier: GPL-3.0-or-later
"""An outcome as the row that a module returns. All its text is printable."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, replace
from typing import Any

from .._model.advice import Terminal
from .._model.errors import NotATarget, Reason
from .._model.observation import Observation
from .._model.row_types import JobRow, Row
from .._model.run_verdict import RunsVerdict
from .._model.text import printable_tree
from . import rows
from .outcome import MAX_LISTED, Evidence, Outcome, listed_jobs


def without_cards(outcome: Outcome) -> Row:
    """Return the row of a command that reads no card. That row has a reason only if the command has failed."""
    refusal = outcome.refusal
    row: Row = {
        **outcome.facts(),
        "message": refusal.message if refusal else "",
        "details": list(refusal.details) if refusal else [],
        "advice": refusal.plain_advice if refusal else "",
        "refused": refusal is not None,
        "skippable": isinstance(refusal, NotATarget),
    }
    if refusal:
        row["reason"] = refusal.reason.value
    return printable_tree(row)


def with_handover(row: Row, outcome: Outcome) -> Row:
    """Return the row with what the collection's roles need besides."""
    source = outcome.refusal or _good_news_of_runs(outcome)
    handover = asdict(replace(outcome.handover, advice=list(source.advice) if source else []))
    return {**row, "_handover": printable_tree(handover)}


def _good_news_of_runs(outcome: Outcome) -> RunsVerdict | None:
    return None if outcome.refusal or outcome.is_prediction else outcome.runs_verdict


def with_cards(outcome: Outcome) -> Row:
    """Return the row of a command that has read the cards."""
    row: Row = {**outcome.story(), **_cards(outcome), "ready": outcome.ready}
    if outcome.refusal is None:
        reason, row["message"] = _without_refusal(outcome)
        row["reason"] = reason.value
    if verdict := _good_news_of_runs(outcome):
        row["details"] = list(verdict.details)
        row["advice"] = Terminal().spell(verdict.advice)
    if outcome.evidence:
        row["evidence"] = evidence(outcome)
    if outcome.evidence_file:
        row["evidence_file"] = outcome.evidence_file
    return {**without_cards(outcome), **printable_tree(row)}


def evidence(outcome: Outcome) -> dict[str, Any]:
    facts, jobs = outcome.evidence or Evidence({}, {})
    return printable_tree({**facts, "jobs": outcome.ended.rows_with(jobs)})


def _without_refusal(outcome: Outcome) -> tuple[Reason, str]:
    """Return the reason and the message of an outcome that has no refusal."""
    latest = outcome.readings.latest
    if outcome.is_prediction:
        return Reason.DIRTY, "; ".join(outcome.story()["plan"])
    if outcome.runs_verdict:
        return outcome.runs_verdict.reason, outcome.runs_verdict.message
    if launched := outcome.findings.get("launch"):
        return Reason.LAUNCHED, rows.launch_sentence(launched)
    return (Reason.KEPT, rows.kept_sentence(latest)) if latest and latest.kept else (Reason.CLEAN, "")


def _cards(outcome: Outcome) -> Row:
    """Return the cards and what was on them at first, and the jobs with a card that came later and were ended."""
    first = outcome.readings.first
    if first is None:
        return {"gpus": [], "lost_gpus": [], "holders": [], "monitors": [], "jobs": []}
    jobs = outcome.ended.rows_with({job.head.key: rows.job(job, first) for job in listed_jobs(first)})
    row: Row = {
        "gpus": [rows.gpu(card, first, outcome.readings.latest) for card in first.cards],
        "lost_gpus": list(first.missing),
        "holders": [rows.holder(holder, first) for holder in first.holders[:MAX_LISTED]],
        "monitors": [rows.holder(holder, first) for holder in first.monitors[:MAX_LISTED]],
        "jobs": [_without_evidence(job) for job in jobs if job["kind"] != rows.CPU_JOB],
    }
    if left_out := _count_jobs_left_out(outcome, first):
        row["jobs_left_out"] = left_out
    return row


def _count_jobs_left_out(outcome: Outcome, first: Observation) -> dict[str, int]:
    """Return how many jobs of each state have no row, because there were too many to list."""
    listed = {job.head.key for job in listed_jobs(first)}
    left_out = (job for job in first.jobs if job.head.key not in listed and not outcome.ended.has_any(job.processes))
    return dict(Counter(job.condition.state.value if job.live else "leftover" for job in left_out))


def _without_evidence(job: JobRow) -> JobRow:
    shown = job.copy()
    shown.pop("log_tail", None)
    shown.pop("signs", None)
    return shown
