# SPDX-License-Identifier: GPL-3.0-or-later
"""A restart through the API alone, from a machine that is not the node. It can verify nothing."""

from __future__ import annotations

from .._core.errors import NotATarget, Reason, Refusal, bad_input
from .._core.outcome import Outcome
from .._core.selection import is_selected, require_container, require_lxc, require_not_held
from .._proxmox import preflight
from .._proxmox.credentials import Credentials
from .._proxmox.https import Https
from .._proxmox.power import OutOfTime, PowerCycle
from .._proxmox.preflight import Blocker
from .._system.clock import Deadline
from .request import Request
from .site import concluding, identity_of

_START_SECONDS = 120


def restart_all(request: Request, credentials: Credentials) -> list[Outcome]:
    if request.vmids is None:
        raise bad_input("vmid=all works only on a node", "list the containers")
    api = Https(credentials, ca_text=request.from_controller("ca_text", ""))
    outcomes: list[Outcome] = []
    for vmid in request.vmids:
        outcome = Outcome("", vmid)
        outcome.facts.update(identity_of(request), verified=False)
        with concluding(outcome):
            api.require_privileges(vmid, to_change=True)
            api.node = outcome.node = require_lxc(vmid, api.guests(), "or the API's /cluster/resources")
            status = api.status(vmid)
            outcome.facts["name"] = status.name
            if not is_selected(request.options, status.name, status.tags):
                continue
            require_container(vmid, status.name, request.about(vmid, "name"), template=status.template)
            require_not_held(vmid, status.tags)
            if not status.running:
                raise NotATarget(Reason.CONTAINER_STOPPED, f"container {vmid} is stopped", "start it in Proxmox")
            outcome.facts["looked_up"] = True
            _restart(api, vmid, request, outcome)
            outcome.facts["unverified"] = True
            raise Refusal(
                Reason.CANNOT_VERIFY,
                f"container {vmid} {'would be' if request.check_mode else 'was'} restarted through the API; "
                "away from the node, nothing was verified",
                "run gpu_memory_assert inside the container",
            )
        outcomes.append(outcome)
    return outcomes


def _restart(api: Https, vmid: int, request: Request, outcome: Outcome) -> None:
    if request["restart"] == "never" or not request["remote_restart"]:
        raise Refusal(
            Reason.RESTART_NEEDED,
            "away from the node only a restart is possible, and it is not allowed",
            "run on the node; or allow it with -e gpu_reset_remote_restart=true and gpu_reset_restart=if_needed",
        )
    deadline = Deadline(request["timeout"])
    _check(api, vmid, request, outcome, deadline)
    if request.check_mode:
        outcome.plan.append("would restart the container through the API")
        return

    before = api.status(vmid).pid
    power = PowerCycle(api, vmid, outcome.note)
    try:
        power.stop(power.latest_task(), deadline)
    except OutOfTime as late:
        outcome.changed = True
        message = f"the stop hangs ({late.message}); if it ends later, the container stays DOWN"
        raise Refusal(Reason.UNKILLABLE, message, "ask the node's admin; then start the container in Proxmox") from None
    outcome.changed = True
    # Having stopped it, we try the start even if the stop has used up the time.
    for warning in power.start(Deadline(max(deadline.left, _START_SECONDS))):
        outcome.warn(warning)
    api.node = outcome.node = api.node_of(vmid) or api.node
    if not any(api.status(vmid).pid not in (None, before) for _ in Deadline(_START_SECONDS).polls(1)):
        message = f"container {vmid} is DOWN: Proxmox reported a start, but no new init is running"
        raise Refusal(Reason.CONTAINER_STOPPED, message, "read the start task's log in Proxmox")
    outcome.acted("restarted")


def _check(api: Https, vmid: int, request: Request, outcome: Outcome, deadline: Deadline) -> None:
    """The checks that the token allows. Devices, hooks and storage cannot be seen from here."""
    quorum = api.has_quorum()
    blockers = preflight.ha_blockers(api.status(vmid).ha_state)
    blockers += [] if request["allow_pending"] else preflight.pending_blockers(api.pending(vmid))
    if quorum is False:
        blockers.append(Blocker(preflight.NO_QUORUM, "ask the cluster's admin"))
    if request["shm"] != "discard":
        blockers.append(Blocker("away from the node, the data in /dev/shm cannot be kept", preflight.DISCARD_SHM))
    if not blockers:
        for _ in Deadline(0 if request.check_mode else deadline.left).polls(1):
            blockers = preflight.busy_blockers(vmid, api.status(vmid).lock, api.tasks(vmid, "active"))
            if not blockers:
                break
    if blockers:
        raise preflight.refusal(blockers)
    unseen = "devices, hooks and storage" if quorum else "quorum, devices, hooks and storage"
    outcome.warn(f"the restart ends every process of the container; from here, {unseen} could not be checked first")
