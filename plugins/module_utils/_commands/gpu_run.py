# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_run: its steps, in order. The roles give it orders; a user's task gives it a name and a state."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Optional

from .._model.advice import Advice, playbook
from .._model.errors import Refusal, bad_input
from .._model.runs import ABSENT, END, Order
from .._model.seam import key_of
from .._model.text import listing
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._runs import records, run_rows, starting
from .._runs.record import Run
from .._target.target import Target
from .answer import of_cards
from .run_action import RunAction
from .session import Session

_LOCK_SECONDS = 900

Actions = Mapping[Optional[int], Sequence[RunAction]]  # by container


def run(request: Request) -> dict[str, Any]:
    with Session(request, to_change=True) as session:
        orders = _orders_of_a_user(session) if request.role.orders is None else _orders_of_a_role(session)
        session.leave_out([vmid for vmid in session.vmids if vmid not in orders])
        if any(order.wish and END in order.steps for own in orders.values() for order in own):
            session.sensors.ask_for_py_spy(list(orders), for_leftovers=False)
        actions = {
            visit.target.vmid: [RunAction(session, visit, order) for order in orders[visit.target.vmid]]
            for visit in session.visits
        }
        session.on_each_target(partial(_act, actions=actions))
        _follow(session, actions)
        session.on_each_target(partial(_conclude, actions=actions))
    return of_cards(request, session.outcomes)


def _follow(session: Session, by_container: Actions) -> None:
    """Follow the runs that have been started. They all load at the same time, and no lock is held meanwhile."""
    for target, outcome in session.visits:
        if any(action.follower for action in by_container[target.vmid]):
            outcome.resume()
    actions = [action for own in by_container.values() for action in own]
    seconds = max((action.order.follow_seconds or float("inf") for action in actions), default=0)
    starting.follow([action.follower for action in actions if action.follower], seconds)


def _orders_of_a_role(session: Session) -> dict[int | None, list[Order]]:
    given = session.request.role.orders or {}
    return {vmid: [Order(**order) for order in given[key_of(vmid)]] for vmid in session.vmids if key_of(vmid) in given}


def _orders_of_a_user(session: Session) -> dict[int | None, list[Order]]:
    """Return the order for the container that has the named run. To be absent, a run need not be anywhere."""
    request = session.request
    name = request.run.name
    wish = request.run.state or ""
    if not name:
        raise bad_input("name is missing", "gpu_run_info lists the runs")
    runs = [run for target, _outcome in session.visits for run in _stored_runs(target, request)]
    named = [run for run in runs if run.name == name]
    if session.visits and (named or wish != ABSENT):
        _require_one(name, named, runs)
    homes = [run.vmid for run in named] or session.vmids
    return {vmid: [Order(name, wish, retries=request.launch.retries)] for vmid in homes}


def _require_one(name: str, named: Sequence[Run], runs: Sequence[Run]) -> None:
    if not named:
        known = listing((f"{run.name} in {run.vmid or 'this machine'}" for run in runs), 50)
        raise bad_input(f"there is no run named {name}; the runs are: {known or 'none'}", "correct the name")
    if named[0].together:
        advice: Advice = ["use ", playbook("gpu_runs.yml", gpu_run=name)]
        raise bad_input(f"{name} runs on several machines, which one module run cannot reach", advice)
    if len(named) > 1:
        homes = listing((run.vmid for run in named), 50)
        raise bad_input(f"containers {homes} all have a run named {name}", "choose one with vmid")


def _stored_runs(target: Target, request: Request) -> list[Run]:
    with contextlib.suppress(Refusal):  # a stopped container has runs too
        target.attach()
    return records.of(target, may_write=not request.check_mode)


def _act(session: Session, target: Target, outcome: Outcome, actions: Actions) -> None:
    request = session.request
    with contextlib.ExitStack() as stack:
        if not request.check_mode and any(action.changes_processes for action in actions[target.vmid]):
            stack.enter_context(records.acting(target.vmid, _LOCK_SECONDS, outcome.waiting))
        for action in actions[target.vmid]:
            action.take_steps()


def _conclude(_session: Session, target: Target, outcome: Outcome, actions: Actions) -> None:
    results = {action.order.name: action.result() for action in actions[target.vmid]}
    rows = [row for row, _facts in results.values() if row]
    run_rows.add_to(outcome, rows, {name: facts for name, (_row, facts) in results.items()})
    if (verdict := outcome.runs_verdict) and verdict.is_refusal:
        raise Refusal(verdict.reason, verdict.message, verdict.advice, verdict.details)
