# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_run_info: its steps, in order."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._model.errors import NotATarget, Refusal
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._proxmox import node_files
from .._request.request import Request
from .._restart.status import require_no_restart
from .._runs import adoption, looking, members, notices, records, run_rows, telling
from .._runs.looking import RunLook
from .._target.target import Target
from .answer import of_cards
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.sensors.ask_for_py_spy(session.vmids, for_leftovers=False, for_working_jobs=not request.role.watches)
        session.on_each_target(list_runs)
        if request.role.watches and request.means_all and not request.check_mode:
            _tell_of_moved_runs(session)
    return of_cards(request, session.outcomes, only_looks=True)


def list_runs(session: Session, target: Target, outcome: Outcome) -> None:
    request = session.request
    is_a_pass = request.role.watches and not request.check_mode
    was_busy = records.is_busy(target.vmid)
    looks, observer, failure = survey(session, target, outcome, may_adopt=request.role.watches)
    if failure and not looks:
        outcome.add({"runs": []})
        raise failure
    outcome.handover.is_busy = was_busy or records.is_busy(target.vmid)
    if is_a_pass and not (failure or outcome.handover.is_busy):
        _take_note(looks, observer, outcome)
    show_runs(outcome, [look for look in looks if request.run.name in ("", look.run.name)])
    if failure and not isinstance(failure, NotATarget):
        raise failure


def _take_note(looks: Sequence[RunLook], observer: Observer | None, outcome: Outcome) -> None:
    """Store what a pass has learnt of the watched runs, and prepare its notices about unused cards."""
    for look in (look for look in looks if look.run.wanted):
        looking.remember(look.run, look)
    if observer:
        outcome.notices = notices.in_a_pass(looks, observer)


class Survey(NamedTuple):
    """A container's runs. If its cards could not be looked at, there is no observer, and `failure` says why."""

    looks: list[RunLook]
    observer: Observer | None
    failure: Refusal | None


def survey(session: Session, target: Target, outcome: Outcome, *, may_adopt: bool = False) -> Survey:
    request = session.request
    try:
        require_no_restart(target)
        observer = Observer(target, session.sensors, outcome, by_contexts=True)
        runs = records.of(target, may_write=not request.check_mode)
        if may_adopt and request.cards.only:
            adopted = adoption.adopt(observer, outcome, runs, may_write=not request.check_mode)
            observer.learn_of_runs([members.scope_of(run, run.attempt.boot) for run in adopted])
            runs = [*adopted, *runs]
        return Survey(looking.look_at(runs, target, request, observer), observer, None)
    except Refusal as failure:
        runs = records.of(target, may_write=False)
        return Survey(looking.look_at(runs, target, request, None), None, failure)


def show_runs(outcome: Outcome, looks: Sequence[RunLook]) -> None:
    run_rows.add_to(outcome, list(map(run_rows.row, looks)), {look.run.name: run_rows.facts(look) for look in looks})


def _tell_of_moved_runs(session: Session) -> None:
    """Give up the runs whose container has left this node, and tell their owners. A record does not travel."""
    guests = node_files.guests()
    node = os.uname().nodename.partition(".")[0]
    for vmid in records.vmids():
        home = guests.get(vmid, ("", ""))[0]
        if not home:
            for stored in records.load_all(vmid):
                records.forget(stored)
        elif home != node and (wanted := [stored for stored in records.load_all(vmid) if stored.wanted]):
            outcome = session.add_bystander(vmid, f"container {vmid} has moved to {home}")
            for stored in wanted:
                telling.tell_of_move(stored, outcome, home)
