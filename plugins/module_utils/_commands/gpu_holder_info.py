# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_holder_info: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._gate import choice, fitness
from .._gate.memory_verdict import verdict_on_memory
from .._gate.verification import warn_of_unseen
from .._jobs.policy import importing
from .._model.errors import NotATarget, Reason
from .._model.observation import Observation
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._proxmox.guest_config import HOLD_TAG
from .._request.request import Request
from .._runs import looking, records, run_rows
from .._target.target import Target
from .answer import of_cards
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.sensors.ask_for_py_spy(session.vmids, for_leftovers=True)
        session.on_each_target(list_holders)
    return of_cards(request, session.outcomes, only_looks=True)


def list_holders(session: Session, target: Target, outcome: Outcome) -> None:
    if HOLD_TAG in target.config.tags:
        outcome.add({"held": True})
    try:
        observer = Observer(target, session.sensors, outcome)
    except NotATarget:
        _add_runs(session, target, outcome, None)
        raise
    _add_runs(session, target, outcome, observer)
    seen = observer.latest
    for warning in observer.keeping.warnings(seen, importing(seen)):
        outcome.warn(warning)
    warn_of_unseen(outcome, seen)
    refusal = (
        verdict_on_memory(seen, observer.tolerance_mib) or fitness.health_refusal(seen) or choice.claimed(seen, None)
    )
    if refusal and refusal.reason is Reason.DIRTY and _are_all_healthy(seen):
        refusal.advice = []  # nobody should be told to end them
    if refusal:
        raise refusal


def _add_runs(session: Session, target: Target, outcome: Outcome, observer: Observer | None) -> None:
    runs = records.of(target, may_write=not session.request.check_mode)
    if looks := looking.look_at(runs, target, session.request, observer):
        outcome.add({"runs": list(map(run_rows.row, looks))})
        outcome.handover.runs = {look.run.name: vars(run_rows.facts(look)) for look in looks}


def _are_all_healthy(seen: Observation) -> bool:
    jobs = [job for job in seen.jobs if not job.kept]
    is_fine = (job.live and not (job.condition.is_stuck or job.findings.idles) for job in jobs)
    return bool(jobs) and all(is_fine) and not seen.unowned(seen.tolerance_mib)
