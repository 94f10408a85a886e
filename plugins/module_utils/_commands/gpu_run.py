# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_run: its steps, in order. The roles give it orders; a user's task gives it a name and a state."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from .._model.advice import playbook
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


def run(request: Request) -> dict[str, Any]:
    with Session(request, to_change=True) as session:
        orders = _orders(session)
        if any(order.wish and END in order.steps for own in orders.values() for order in own):
            session.sensors.ask_for_py_spy(list(orders), for_leftovers=False)
        visits = [visit for visit in session.visits if visit.outcome.refusal is None and visit.target.vmid in orders]
        actions = {
            visit.target.vmid: [RunAction(session, visit, order) for order in orders[visit.target.vmid]]
            for visit in visits
        }
        for visit in visits:
            session.take(partial(_act, actions=actions[visit.target.vmid]), visit)
        # All runs load at the same time, and with no lock held.
        every = [action for own in actions.values() for action in own]
        seconds = max((action.order.follow_seconds or float("inf") for action in every), default=0)
        starting.follow([action.follower for action in every if action.follower], seconds)
        for visit in (visit for visit in visits if visit.outcome.refusal is None):
            session.take(partial(_conclude, actions=actions[visit.target.vmid]), visit)
        served = {id(visit.outcome) for visit in visits}
        session.outcomes[:] = [outcome for outcome in session.outcomes if outcome.refusal or id(outcome) in served]
    return of_cards(request, session.outcomes)


def _orders(session: Session) -> dict[int | None, list[Order]]:
    """Return the orders by container. A user's name must fit one run, unless that is to be forgotten."""
    request, vmids = session.request, [target.vmid for target, _ in session.visits]
    if request.role.orders is not None:
        given = {vmid: request.role.orders.get(key_of(vmid), ()) for vmid in vmids}
        return {vmid: [Order(**order) for order in orders] for vmid, orders in given.items() if orders}
    name, wish = request.run.name, request.run.state or ""
    if not name:
        raise bad_input("name is missing", "gpu_run_info lists the runs")
    known = {target.vmid: _stored_runs(target, request) for target, _ in session.visits}
    homes = [vmid for vmid, runs in known.items() if any(run.name == name for run in runs)]
    if len(homes) > 1:
        raise bad_input(f"containers {listing(homes, 50)} all have a run named {name}", "choose one with vmid")
    if not homes and wish != ABSENT and vmids:
        names = listing((f"{run.name} in {vmid or 'this machine'}" for vmid, runs in known.items() for run in runs), 50)
        raise bad_input(f"there is no run named {name}; the runs are: {names or 'none'}", "correct the name")
    if any(run.name == name and run.together for runs in known.values() for run in runs):
        raise bad_input(
            f"{name} runs on several machines, which one module run cannot reach",
            ["use ", playbook("gpu_runs.yml", gpu_run=name)],
        )
    return {vmid: [Order(name, wish, retries=request.launch.retries)] for vmid in homes or vmids}


def _stored_runs(target: Target, request: Request) -> list[Run]:
    with contextlib.suppress(Refusal):  # a stopped container has runs too
        target.attach()
    return records.of(target, may_write=not request.check_mode)


def _act(session: Session, target: Target, outcome: Outcome, actions: Sequence[RunAction]) -> None:
    request = session.request
    with contextlib.ExitStack() as stack:
        if not request.check_mode and any(action.changes_processes for action in actions):
            stack.enter_context(records.acting(target.vmid, _LOCK_SECONDS, outcome.waiting))
        for action in actions:
            action.take_steps()


def _conclude(_: Session, __: Target, outcome: Outcome, actions: Sequence[RunAction]) -> None:
    results = [action.result() for action in actions]
    rows = [row for row, _ in results if row]
    run_rows.add_to(outcome, rows, {action.order.name: facts for action, (_, facts) in zip(actions, results)})
    if (verdict := outcome.runs_verdict) and verdict.is_refusal:
        raise Refusal(verdict.reason, verdict.message, verdict.advice, verdict.details)
