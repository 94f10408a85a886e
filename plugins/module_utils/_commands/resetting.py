# SPDX-License-Identifier: GPL-3.0-or-later
"""A reset of each target, and the steps that follow it. An unfinished restart is finished first."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from .._jobs.recipients import whole_runs
from .._linux import state
from .._linux.clock import Deadline
from .._model.errors import Reason, Refusal
from .._nvidia.nvml import DriverMismatch
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._proxmox import node_files
from .._request.request import Request
from .._reset.decide import Attempts
from .._reset.loop import ResetLoop, policy_for
from .._restart import shm, tmp
from .._restart.journal import DONE, Journal
from .._restart.restart import Restart
from .._restart.status import in_progress
from .._runs import aftermath
from .._runs.launch import plan_launch, require_name_will_be_free
from .._target.container import Container
from .._target.target import Target
from .gpu_memory_assert import verify
from .pct_gpu_launch import launch, offer_to_take_part
from .session import Session
from .torchinductor_cache_purge import purge_all


def reset_all(request: Request) -> list[Outcome]:
    with Session(request, to_change=True) as session:
        session.sensors.ask_for_py_spy(session.vmids, for_leftovers=False)
        if request.role.together is not None and request.role.counts:
            session.on_each_target(offer_to_take_part)
        _reset_each(session)
        for target, outcome in session.visits:
            outcome.handover.ends_part_of = aftermath.run_of_all_jobs(target, outcome)
        if not request.check_mode and os.geteuid() == 0:
            for target, outcome in session.visits:
                with contextlib.suppress(OSError, Refusal):  # the records must not spoil a reset that has been done
                    replaced = _name_of_launch(session, target.vmid) if outcome.refusal is None else ""
                    aftermath.after_reset(target, request, outcome, replaced)
        _take_later_steps(session)
    return session.outcomes


def clear_and_verify(session: Session) -> None:
    """Reset and verify the cards for a run that is about to start again."""
    _reset_each(session)
    _take_later_steps(session)


def _reset_each(session: Session) -> None:
    session.on_each_target(_reset)
    _try_again_on_shared_cards(session)


def _take_later_steps(session: Session) -> None:
    then = session.request.then
    if "torchinductor_cache_purge" in then:
        purge_all(session)
    if then:
        session.on_each_target(verify)
    if "pct_gpu_launch" in then:
        session.on_each_target(launch)


def _try_again_on_shared_cards(session: Session) -> None:
    """Reset once more where a neighbour was in the way, as this module may have cleared it since."""
    for visit in session.visits:
        refusal = visit.outcome.refusal
        if refusal is None or refusal.reason is not Reason.FOREIGN_HOLDER:
            continue
        others = (other.outcome for other in session.visits if other is not visit)
        if any(other.changed or other.is_prediction for other in others):
            visit.outcome.withdraw_predictions()
            session.take(_reset, visit)


def _reset(session: Session, target: Target, outcome: Outcome) -> None:
    if isinstance(target, Container):
        with _locked(target, outcome, session) as lock:
            _reset_container(session, target, outcome, lock)
    else:
        _reset_here(session, target, outcome)
    outcome.acted_at = time.monotonic()


def _plan_what_follows(session: Session, observer: Observer) -> str:
    """Plan the launch that follows the reset, if one does, and return the name of the run that it replaces."""
    vmid = observer.target.vmid
    if "pct_gpu_launch" in session.request.then and vmid not in session.planned_runs:
        session.planned_runs[vmid] = planned = plan_launch(observer, session.request)
        ending = whole_runs(observer.latest, policy_for(session.request, observer, planned.name))
        require_name_will_be_free(planned, observer.target, ending)
    return _name_of_launch(session, vmid)


def _name_of_launch(session: Session, vmid: int | None) -> str:
    return session.planned_runs[vmid].name if vmid in session.planned_runs else ""


def _reset_here(session: Session, target: Target, outcome: Outcome) -> None:
    observer = Observer(target, session.sensors, outcome)
    replaced = _plan_what_follows(session, observer)
    volatile_tmp = tmp.find_volatile(observer.target) if session.request.in_role else None
    at_risk = {"shm": shm.user_data(observer.target), "tmp": volatile_tmp and volatile_tmp.user_files}
    outcome.handover.would_lose = [name for name, data in at_risk.items() if data]
    ResetLoop(observer, outcome, session.request, session.sensors, None, replaced).run(
        Attempts(restarted=session.request.role.restarted)
    )


@contextlib.contextmanager
def _locked(container: Container, outcome: Outcome, session: Session) -> Iterator[int | None]:
    """Yield the container's lock, or None in check mode."""
    name = str(container.vmid)
    request = session.request
    with contextlib.ExitStack() as stack:
        lock = None
        if not request.check_mode:
            deadline = Deadline(request.restart.timeout)
            holder = f"another playbook on container {name}"
            try:
                lock = stack.enter_context(state.locked(name, deadline, holder, outcome.waiting))
            except Refusal:
                raise in_progress(container.vmid) from None
        elif state.is_flocked(state.lock_path(name)):
            raise in_progress(container.vmid)
        container.config = node_files.config(container.vmid)
        if outcome.has_waited:  # the other playbook may have changed everything
            container.refresh()
            session.sensors.scanner.forget()
        yield lock


def _reset_container(session: Session, container: Container, outcome: Outcome, lock: int | None) -> None:
    request = session.request
    sensors = session.sensors
    restart = Restart(container, outcome, request.restart, lambda: sensors.nvml.inventory().driver, lock)
    deadline = Deadline(request.restart.timeout)
    unfinished = Journal.load(container.vmid).phase != DONE
    if not unfinished:
        container.require_not_held()
    if unfinished or (request.restart.start_stopped and not container.running()):
        started = restart.bring_back(deadline)
        if outcome.is_prediction:
            return
        container.refresh()
        sensors.scanner.forget()
        if started:
            restart.await_boot_command(deadline)
        container.require_not_held()
    container.attach()
    if tmp.is_hidden(container):
        restart.recover_tmp(deadline)
    try:
        observer = Observer(container, sensors, outcome)
    except DriverMismatch as mismatch:
        raise _under_hook(mismatch, container, request.restart.restart) from None
    replaced = _plan_what_follows(session, observer)
    attempts = Attempts(
        restarted=outcome.action == "started", mib_left_by_restart=Journal.load(container.vmid).mib_left_by_restart
    )
    ResetLoop(observer, outcome, request, sensors, restart, replaced).run(attempts)


def _under_hook(mismatch: Refusal, container: Container, restart: str) -> Refusal:
    if not container.config.nvidia_hook:
        return mismatch
    reason = Reason.RESTART_UNSAFE if restart == "always" else mismatch.reason
    message = f"{mismatch.message}; under the NVIDIA hook the container would not start again"
    return Refusal(reason, message, mismatch.advice)
