# SPDX-License-Identifier: GPL-3.0-or-later
"""A reset of each container: take its lock, finish an earlier restart, then go through the cycle."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace

from .._core.decide import Past
from .._core.errors import Reason, Refusal, bad_input
from .._core.selection import require_not_held
from .._proxmox import node_files
from .._system import state
from .._system.clock import Deadline
from .._system.nvml import DriverMismatch
from .cycle import Cycle, restart_of
from .journal import DONE, Journal
from .site import Container, Site, concluding
from .target import Target


def reset_all(site: Site) -> list[Container]:
    containers = site.visit(_reset, to_change=True)
    # Two containers may share a card: what the later one held is no reason to fail the earlier one.
    for position, container in enumerate(containers):
        refusal = container.outcome.refusal
        later_acted = any(later.outcome.changed for later in containers[position + 1 :])
        if refusal and refusal.reason is Reason.FOREIGN_HOLDER and later_acted:
            with concluding(container.outcome):
                _reset(site, container)
    return containers


def release_here(site: Site, container: Container) -> None:
    from .._system import shm

    target = Target(site, container)
    container.outcome.facts["shm_data"] = shm.user_data(target.guest)
    Cycle(target, container, None).run(Past())


def _reset(site: Site, container: Container) -> None:
    vmid, request, outcome = container.vmid, site.request, container.outcome
    if vmid is None:
        raise bad_input("vmid is empty", "name the container; gpu_release is the module for this machine itself")
    with contextlib.ExitStack() as stack:
        lock = None
        if not request.check_mode:
            holder = f"another run on container {vmid}"
            lock = stack.enter_context(state.locked(str(vmid), Deadline(request["timeout"]), holder, outcome.waiting))
        elif state.is_flocked(state.lock_path(str(vmid))):
            raise Refusal(Reason.IN_PROGRESS, f"another run is at work on container {vmid}", "run again in a moment")
        if outcome.has_waited:  # the other run may have changed everything
            site.forget()
        container = replace(container, config=node_files.config(vmid))

        unfinished = Journal.load(vmid).phase != DONE or os.path.ismount(state.parking_path(vmid))
        if not unfinished:
            require_not_held(vmid, container.config.tags)
        if unfinished or (request["start_stopped"] and not site.guest(vmid)):
            restart, deadline = restart_of(site, container, lock), Deadline(request["timeout"])
            started = restart.bring_back(deadline)
            if outcome.plan:
                return
            site.forget()
            if started:
                restart.await_boot_command(site.running_guest(vmid), deadline)
            require_not_held(vmid, container.config.tags)
        try:
            target = Target(site, container)
        except DriverMismatch as mismatch:
            raise _under_hook(mismatch, container, request["restart"]) from None
        Cycle(target, container, lock).run(
            Past(restarted=outcome.action == "started", futile=Journal.load(vmid).futile)
        )


def _under_hook(mismatch: Refusal, container: Container, restart: str) -> Refusal:
    if not container.config.nvidia_hook:
        return mismatch
    reason = Reason.RESTART_UNSAFE if restart == "always" else mismatch.reason
    message = f"{mismatch.message}; under the NVIDIA hook the container would not start again"
    return Refusal(reason, message, mismatch.advice)
