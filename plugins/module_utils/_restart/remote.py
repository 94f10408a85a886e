# SPDX-License-Identifier: GPL-3.0-or-later
"""A restart through the API alone, from a machine that is not the node. It can verify nothing."""

from __future__ import annotations

from .._linux import caller
from .._linux.clock import Deadline
from .._model.advice import extra_vars
from .._model.errors import NotATarget, Reason, Refusal, bad_input
from .._outcome.outcome import Outcome
from .._proxmox.credentials import Credentials
from .._proxmox.https import Https
from .._proxmox.selection import Selection, require_container, require_lxc, require_not_held
from .._request.request import Request
from . import preflight
from .power import OutOfTime, PowerCycle
from .preflight import Blocker

_START_SECONDS = 120


class RemoteRestart:
    """Looks a container up through the API, and restarts it there if the caller allows."""

    def __init__(self, credentials: Credentials, request: Request, selection: Selection) -> None:
        self._api = Https(credentials)
        self._options = request.restart
        self._names = request.role.names
        self._selection = selection

    def vmids(self) -> list[int]:
        vmids = [item for item in self._selection.containers or () if isinstance(item, int)]
        if vmids != self._selection.containers:
            raise bad_input("vmid=all and container names work only on a node", "list the containers' ids")
        return vmids

    def serve(self, vmid: int, outcome: Outcome) -> bool:
        """Restart one container if the caller allows. Return False if the selection leaves that container out.

        In every other case raise a refusal, because nothing is verified from here, even after a restart.
        """
        api = self._api
        outcome.add({"verified": False})
        api.require_privileges(vmid, to_change=True)
        api.node = outcome.address.node = require_lxc(vmid, api.guests(), "or the API's /cluster/resources")
        status = api.status(vmid)
        outcome.address.name = status.name
        if not self._selection.matches(status.name, status.tags):
            return False
        require_container(vmid, status.name, self._names.get(str(vmid)), template=status.template)
        require_not_held(vmid, status.tags)
        if not status.running:
            raise NotATarget(Reason.CONTAINER_STOPPED, f"container {vmid} is stopped", "start it in Proxmox")
        outcome.handover.looked_up = True
        self._restart(vmid, outcome)
        outcome.handover.awaits_verification = True
        raise Refusal(
            Reason.CANNOT_VERIFY,
            f"container {vmid} {'would be' if self._options.check_mode else 'was'} restarted through the API; "
            "away from the node, nothing was verified",
            "run gpu_memory_assert inside the container",
        )

    def _restart(self, vmid: int, outcome: Outcome) -> None:
        api = self._api
        options = self._options
        if options.restart == "never" or not options.remote_restart:
            raise Refusal(
                Reason.RESTART_NEEDED,
                "away from the node only a restart is possible, and it is not allowed",
                [
                    "run on the node; or allow it with ",
                    extra_vars(gpu_reset_remote_restart="true", gpu_reset_restart="if_needed"),
                ],
            )
        deadline = Deadline(options.timeout)
        self._check(vmid, outcome, deadline)
        if options.check_mode:
            outcome.predict("would restart the container through the API")
            return

        caller.require_present()
        before = api.status(vmid).pid
        power = PowerCycle(api, vmid, outcome.note)
        try:
            power.stop(power.known_tasks(), deadline)
        except OutOfTime as overdue:
            outcome.changed = True
            message = f"the stop hangs ({overdue.message}); if it ends later, the container stays DOWN"
            raise Refusal(
                Reason.UNKILLABLE, message, "ask the node's admin; then start the container in Proxmox"
            ) from None
        outcome.changed = True

        def is_up() -> bool:
            try:
                return api.status(vmid).pid not in (None, before)
            except Refusal:
                return False

        # Once we have stopped the container, we try the start even if the stop has used up the time.
        for warning in power.start(Deadline(max(deadline.left, _START_SECONDS)), is_up, lambda _: None):
            outcome.warn(warning)
        api.node = outcome.address.node = api.node_of(vmid) or api.node
        if not any(is_up() for _poll in Deadline(_START_SECONDS).polls(1)):
            message = f"container {vmid} is DOWN: Proxmox reported a start, but no new init is running"
            raise Refusal(Reason.CONTAINER_STOPPED, message, "read the start task's log in Proxmox")
        outcome.acted("restarted")

    def _check(self, vmid: int, outcome: Outcome, deadline: Deadline) -> None:
        """Refuse unless the checks that the token allows pass. Devices, hooks and storage cannot be seen from here."""
        api = self._api
        options = self._options
        quorum = api.has_quorum()
        blockers = preflight.ha_blockers(api.status(vmid).ha_state)
        if not options.allow_pending:
            blockers += preflight.pending_blockers(vmid, api.pending(vmid))
        if quorum is False:
            blockers.append(Blocker(preflight.NO_QUORUM, "ask the cluster's admin"))
        for point, choice in (("/dev/shm", options.shm), ("/tmp", options.tmp)):
            if choice != "discard":
                cause = f"away from the node, the data in {point} cannot be kept"
                blockers.append(Blocker(cause, preflight.discard_advice(point)))
        if not blockers:
            for _poll in Deadline(0 if options.check_mode else deadline.left).polls(1):
                blockers = preflight.busy_blockers(vmid, api.status(vmid).lock, api.tasks(vmid, "active"))
                if not blockers:
                    break
        if blockers:
            raise preflight.refusal(blockers)
        unseen = "devices, hooks and storage" if quorum else "quorum, devices, hooks and storage"
        outcome.warn(f"the restart ends every process of the container; from here, {unseen} could not be checked first")
