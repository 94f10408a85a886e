# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_launch: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._restart.status import require_no_restart
from .._runs import ending, members, naming, records, rendezvous
from .._runs.launch import Launch, plan_launch
from .._runs.record import Run
from .._target.target import Target
from .answer import of_cards
from .session import Session, Visit


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.on_each_target(launch)
    return of_cards(request, session.outcomes)


def launch(session: Session, target: Target, outcome: Outcome) -> None:
    target.require_not_held()
    require_no_restart(target)
    observer = Observer(target, session.sensors, outcome, by_contexts=True)

    def end_leftovers(earlier: Run) -> None:
        if not end_run(session, Visit(target, outcome), earlier):
            raise ending.survivors_refusal(earlier, observer)

    Launch(observer, outcome, session.request, end_leftovers).run(session.planned_runs.get(target.vmid))


def end_run(session: Session, visit: Visit, run: Run, because: str = "") -> bool:
    """End one run with all its members, and return whether they have gone."""
    own = session.narrowed(visit, ending.only_this(run, session.request))
    observer = Observer(visit.target, own.sensors, visit.outcome)
    observer.learn_of_runs([members.scope_of(run, members.boot_of(visit.target))])
    return ending.end(run, observer, visit.outcome, own.request, because)


def offer_to_take_part(session: Session, target: Target, outcome: Outcome) -> None:
    """Check that the container can launch its part of a run on several machines, and tell how it can be reached."""
    target.require_not_held()
    planned = plan_launch(Observer(target, session.sensors, outcome), session.request)
    taken = [run.name for run in records.of(target, may_write=False) if run.name != planned.name]
    name = planned.name or naming.name_in(planned.recipe.command)
    outcome.handover.offer = rendezvous.offer(target, name, taken, planned.recipe.env)
