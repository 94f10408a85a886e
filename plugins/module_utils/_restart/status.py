# SPDX-License-Identifier: GPL-3.0-or-later
"""What a restart of ours, under way or left unfinished, means for every other step."""

from __future__ import annotations

import contextlib

from .._linux import state
from .._model.errors import NotATarget, Reason, Refusal
from .._outcome.outcome import Outcome
from .._proxmox.tasks import STOPS
from .._target.container import Container
from .._target.target import Target
from . import tmp
from .journal import DONE, STOPPING, Journal
from .parking import SHM, Parking, Parkings


def require_no_restart(target: Target) -> None:
    """Refuse a container that is in mid-restart, or lacks its /dev/shm or /tmp."""
    if not isinstance(target, Container):
        return
    journal = Journal.load(target.vmid)
    if journal.phase == DONE:
        return
    if _is_under_way(target.vmid):
        raise in_progress(target.vmid)
    target.attach()
    if Parkings(target.vmid).occupied and journal.boot_is_ours(target):
        raise Refusal(
            Reason.RESTART_UNSAFE,
            f"a restart of container {target.vmid} is unfinished, and its /dev/shm or /tmp is not back",
            ["finish it with ", target.vantage.reset()],
        )


def in_progress(vmid: int) -> Refusal:
    """Return the refusal for a container whose lock another playbook, or its restart's worker, holds."""
    journal = Journal.load(vmid)
    stops = [upid for upid in journal.tasks_since() if upid.kind in STOPS] if journal.phase == STOPPING else []
    if stops:
        message = f"container {vmid} is being restarted, and its stop has not ended (task {stops[-1]})"
        advice = (
            f"if it stays so, a process hangs in the kernel, often on a dead mount: on the node, `ps -eo "
            f"stat,wchan,cgroup,cmd | grep lxc/{vmid}/`; free it, and the container starts by itself"
        )
        return Refusal(Reason.IN_PROGRESS, message, advice)
    doing = "is being restarted" if journal.phase != DONE else "has another playbook at work on it"
    return Refusal(Reason.IN_PROGRESS, f"container {vmid} {doing}", "run again in a moment")


def tell_of_unfinished(container: Container, outcome: Outcome) -> None:
    """Add to a finished outcome that a restart is under way, or has left the container down or its files waiting."""
    under_way = False
    with contextlib.suppress(Refusal, OSError):
        under_way = _is_under_way(container.vmid)
        if under_way and not outcome.changed:
            # Whatever an onlooker has found out about the container is about to change.
            if outcome.refusal or outcome.readings.first:
                outcome.refusal = in_progress(container.vmid)
        elif outcome.refusal and Journal.load(container.vmid).stop_is_ours() and not container.running(fresh=True):
            _tell_of_down(container, outcome)
    for parking in Parkings(container.vmid).all:
        _tell_of_parked(parking, container, outcome, under_way=under_way)
    if not under_way and tmp.is_hidden(container):
        outcome.warn(f"files of an earlier boot's /tmp wait in {tmp.HIDEOUT}, until a reset can put them back")


def _is_under_way(vmid: int) -> bool:
    """Tell whether a restart is unfinished, and its worker or another playbook is at work on it."""
    return Journal.load(vmid).phase != DONE and state.is_flocked(state.lock_path(str(vmid)))


def _tell_of_parked(parking: Parking, container: Container, outcome: Outcome, *, under_way: bool) -> None:
    for path in reversed(parking.in_use()):
        if parking.point == SHM:
            outcome.add({"shm_parked_at": path})
        if under_way and path == parking.path:
            outcome.warn(f"its {parking.point} waits on {container.node.name} at {path}, and the restart puts it back")
        else:
            outcome.warn(
                f"the {parking.point} of an earlier boot is parked on {container.node.name} at {path}, and goes only "
                f"into a boot that we start; else copy from there what you need, and drop it with `umount {path}`"
            )


def _tell_of_down(container: Container, outcome: Outcome) -> None:
    outcome.add({"left_down": True})
    if isinstance(outcome.refusal, NotATarget) and outcome.refusal.reason is Reason.CONTAINER_STOPPED:
        message = f"container {container.vmid} is DOWN: a restart of ours stopped it, and has not started it"
        outcome.refusal = Refusal(Reason.CONTAINER_STOPPED, message, ["start it with ", container.vantage.reset()])
