# SPDX-License-Identifier: GPL-3.0-or-later
"""A reset of each machine. A container's takes its lock and finishes an earlier restart before the loop begins."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, NoReturn

from .._core.decide import Attempts
from .._core.errors import Reason, Refusal, bad_input
from .._core.outcome import Outcome
from .._proxmox import node_files
from .._system import shm, state
from .._system.clock import Deadline
from .._system.nvml import DriverMismatch
from .._system.progress import Progress
from .journal import DONE, Journal
from .machine import Container, Machine
from .machines import concluding, for_each_container, for_each_machine
from .observer import Observer
from .request import LaunchOptions, Request
from .reset_loop import ResetLoop
from .sensors import Sensors

if TYPE_CHECKING:
    from .remote import RemoteRestart
    from .restart import Restart


def _restart_path() -> tuple[type[Restart], type[RemoteRestart]]:
    # Imported late: a node compiles each file anew for every task, and most runs restart nothing.
    from .remote import RemoteRestart
    from .restart import Restart

    return Restart, RemoteRestart


def reset_containers(request: Request) -> list[Outcome]:
    selection = request.selection
    if selection is None:
        raise bad_input("vmid is empty", "name the container; gpu_release is the module for this machine itself")
    if request.credentials and (request.role.remote or not node_files.is_node()):
        return _restart_path()[1](request.credentials, request.restart).run(selection, request.role.names)

    tried: list[tuple[Container, Outcome]] = []

    def work(container: Container, outcome: Outcome) -> None:
        tried.append((container, outcome))
        _reset(container, outcome, sensors, request)

    with contextlib.closing(Sensors(request)) as sensors, Progress(request.progress_token) as progress:
        outcomes = for_each_container(request, selection, progress, work, to_change=True, first=sensors.prepare)
        # Two containers may share a card: what the later one held is no reason to fail the earlier one.
        for position, (container, outcome) in enumerate(tried):
            shared = outcome.refusal and outcome.refusal.reason is Reason.FOREIGN_HOLDER
            if shared and any(later.changed for _, later in tried[position + 1 :]):
                with concluding(outcome):
                    _reset(container, outcome, sensors, request)
    return outcomes


def release_here(request: Request) -> list[Outcome]:
    def no_restart() -> NoReturn:
        raise Refusal(
            Reason.RESTART_NEEDED,
            "only a restart can end the job, and a machine cannot restart itself",
            "restart the container",
        )

    def work(machine: Machine, outcome: Outcome) -> None:
        observer = Observer(machine, sensors, outcome)
        outcome.handover.shm_has_data = bool(shm.user_data(observer.system))
        ResetLoop(observer, outcome, request, no_restart).run(Attempts())

    with contextlib.closing(Sensors(request)) as sensors, Progress(request.progress_token) as progress:
        return for_each_machine(request, progress, work, to_change=True, first=sensors.prepare)


def _reset(container: Container, outcome: Outcome, sensors: Sensors, request: Request) -> None:
    vmid, options = container.vmid, request.restart
    with contextlib.ExitStack() as stack:
        lock = None
        if not request.check_mode:
            holder = f"another run on container {vmid}"
            try:
                lock = stack.enter_context(state.locked(str(vmid), Deadline(options.timeout), holder, outcome.waiting))
            except Refusal:
                raise container.in_progress() from None
        elif state.is_flocked(state.lock_path(str(vmid))):
            raise container.in_progress()
        container.config = node_files.config(vmid)
        if outcome.has_waited:  # the other run may have changed everything
            container.refresh()
            sensors.scanner.forget()

        def restart() -> Restart:
            return _restart_path()[0](container, outcome, options, lambda: sensors.nvml.inventory().driver, lock)

        unfinished = Journal.load(vmid).phase != DONE
        if not unfinished:
            container.require_not_held()
        if unfinished or (options.start_stopped and not container.guest()):
            deadline = Deadline(options.timeout)
            started = restart().bring_back(deadline)
            if outcome.plan:
                return
            container.refresh()
            sensors.scanner.forget()
            if started:
                restart().await_boot_command(deadline)
            container.require_not_held()
        if request.role.launch is not None:
            from .launch import rehearse  # late, like the restart

            rehearse(container, LaunchOptions(**request.role.launch))
        try:
            observer = Observer(container, sensors, outcome)
        except DriverMismatch as mismatch:
            raise _under_hook(mismatch, container, options.restart) from None
        attempts = Attempts(restarted=outcome.action == "started", futile=Journal.load(vmid).futile)
        ResetLoop(observer, outcome, request, restart).run(attempts)


def _under_hook(mismatch: Refusal, container: Container, restart: str) -> Refusal:
    if not container.config.nvidia_hook:
        return mismatch
    reason = Reason.RESTART_UNSAFE if restart == "always" else mismatch.reason
    message = f"{mismatch.message}; under the NVIDIA hook the container would not start again"
    return Refusal(reason, message, mismatch.advice)
