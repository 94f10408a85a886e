# SPDX-License-Identifier: GPL-3.0-or-later
"""What a reset or a later launch means for the other runs of a container."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import Any

from .._history import past
from .._model.runs import DOWN
from .._model.text import ranges
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._target.target import Target
from . import members, records
from .looking import look_at
from .record import Run
from .telling import tell_of_stop


def after_reset(target: Target, request: Request, outcome: Outcome, replaced: str) -> None:
    """Stop watching the runs that the reset has really ended. A launch is about to take the name `replaced`.

    Whoever may end every job of the container has taken it in hand, so its runs that are down are given up too.
    """
    asker = past.asker(outcome.asked_by)
    boot = members.boot_of(target)
    watched = [run for run in records.of(target, may_write=True) if run.wanted]
    ended = [run for run in watched if run.name in outcome.ended_runs and not members.is_alive(run, boot)]
    for run in ended:
        note_stop(run, asker)
    _warn_of_runs_between_jobs(watched, boot, outcome)
    is_taken_in_hand = outcome.refusal is None and _may_end_every_job(request)
    for look in look_at(watched if is_taken_in_hand else ended, target, request, None):
        kind = "replaced" if look.run.name == replaced else "ended"
        if look.run.attempt.stopped_by:
            tell_of_stop(look, outcome, look.standing.why + _cause_of_end(look.run, outcome), kind=kind)
        elif look.standing.state in DOWN:
            tell_of_stop(look, outcome, f"{look.standing.why}, and then {asker} has cleared its cards", kind=kind)


def _warn_of_runs_between_jobs(watched: Sequence[Run], boot: Sequence[Any], outcome: Outcome) -> None:
    """Name the runs that have used the cards, and live on without one. They may be uploading, so they are not ended."""
    seen = outcome.readings.first
    if seen is None:
        return
    with_a_job = {job.first.run for job in seen.jobs}
    for run in watched:
        cards = [card.index for card in seen.cards if card.uuid in run.used_cards]
        if cards and run.name not in with_a_job and members.is_alive(run, boot):
            outcome.warn(
                f"the run {run.name} is alive without a card, and may take GPU {ranges(cards)} again; "
                "gpu_runs.yml can stop it"
            )


def _may_end_every_job(request: Request) -> bool:
    is_limited = request.cards.keep or request.cards.only or request.cards.gpus or request.checks.need_gpus
    return request.release.live_jobs in ("end", None) and not is_limited


def note_stop(run: Run, asker: str) -> None:
    """Write into the record that we have ended the run's attempt for good."""
    run.mark_stopped(asker, time.time())
    with contextlib.suppress(OSError), records.editing(run) as stored:
        if stored:
            stored.mark_stopped(asker, time.time())
    members.remove_cgroup(run.attempt.cgroup)


def _cause_of_end(run: Run, outcome: Outcome) -> str:
    """Return the rest of the sentence that says who has ended the run, if it was ended as hung or unused."""
    causes = (job["ended_because"] for job in outcome.ended.rows_with({}) if job["run"] == run.name)
    return next((f", as {cause}" for cause in causes if cause), "")


def after_launch(new: Run, target: Target, request: Request, outcome: Outcome) -> None:
    """Stop watching the runs that are down, and whose cards the `new` run has taken."""
    others = [run for run in records.of(target, may_write=True) if run.wanted and run.name != new.name]
    for look in look_at([run for run in others if set(run.cards) & set(new.cards)], target, request, None):
        if look.standing.state in DOWN:
            tell_of_stop(look, outcome, f"{look.standing.why}, and then the run {new.name} was launched on its cards")


def run_of_all_jobs(target: Target, outcome: Outcome) -> str:
    """Return the id of the run on several machines to which all live jobs belonged that the reset did not keep."""
    seen = outcome.readings.first
    names = {job.first.run for job in seen.jobs if job.live and not job.kept} if seen else set()
    run = records.load(target.vmid, names.pop()) if len(names) == 1 and "" not in names else None
    return run.together["id"] if run and run.together else ""
