# SPDX-License-Identifier: GPL-3.0-or-later
"""One module run: the machines that a request means, and taking each step on all of them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .._history import record
from .._linux.progress import Progress
from .._model.errors import Refusal, bad_input, unexpected
from .._model.text import listing, printable_tree
from .._observation.sensors import Sensors
from .._outcome.outcome import Outcome
from .._proxmox import node_files
from .._proxmox.credentials import Credentials
from .._proxmox.selection import Selection, require_container, require_lxc
from .._request.request import Request, key_of
from .._restart.journal import Journal
from .._restart.parking import SHM, Parkings
from .._target.machine import Container, Machine, ThisMachine
from .._target.node import Node


class Visit(NamedTuple):
    """A machine, and what has happened to it so far."""

    machine: Machine
    outcome: Outcome


class Session:
    """A refusal ends the work on that one machine alone. Its outcome is whole once the session is left."""

    def __init__(self, request: Request, *, to_change: bool = False) -> None:
        self.request = request
        self.sensors = Sensors(request)
        self.outcomes: list[Outcome] = []
        self.visits: list[Visit] = []  # of the machines that were found
        self._progress = Progress(request.progress_token)
        self._to_change = to_change

    def __enter__(self) -> Session:
        if self.request.selection:
            self._find_containers(self.request.selection)
        else:
            self.outcomes.append(self._new_outcome(os.uname().nodename, None, None))
            self.visits.append(Visit(ThisMachine(), self.outcomes[0]))
        return self

    def __exit__(self, *_: object) -> None:
        self.sensors.close()
        self._progress.close()
        for machine, outcome in self.visits:
            if isinstance(machine, Container) and outcome.refusal:
                with contextlib.suppress(Refusal, OSError):
                    outcome.left_down = (
                        Journal.load(machine.vmid).stop_is_ours() and not machine.guest(fresh=True)
                    ) or None
        for outcome in self.outcomes:
            _tell_of_parked(outcome)
            record.conclude(outcome)

    def each(self, step: Step) -> None:
        """Take the step on each machine that has not been refused."""
        for visit in self.visits:
            if visit.outcome.refusal is None:
                self.take(step, visit)

    def take(self, step: Step, visit: Visit) -> None:
        with concluding(visit.outcome, visit.machine.explain):
            step(self, visit.machine, visit.outcome)

    def _new_outcome(self, node: str, vmid: int | None, identity: str | None) -> Outcome:
        request, outcome = self.request, Outcome(node, vmid, self._progress.show)
        playbook = {"playbook": request.role.playbook} if request.role.playbook else {}
        outcome.asked_by = {**printable_tree(dict(request.asked_by)), **playbook, "identity": identity}
        outcome.handover.take_over(request.role.earlier.get(key_of(vmid), {}))
        return outcome

    def _find_containers(self, selection: Selection) -> None:
        request = self.request
        node, guests = Node(request.credentials, request.role.cluster), node_files.guests()
        backend, identity = identity_of(request.credentials)
        for vmid in node.vmids(selection, request.role.exclude):
            outcome = self._new_outcome(node.name, vmid, identity)
            outcome.cluster, outcome.handover.peers = node.cluster, node.peers
            outcome.backend, outcome.identity = backend, identity
            with concluding(outcome):
                container = self._look_up(node, vmid, guests, selection, outcome)
                if container is None:
                    continue
                self.visits.append(Visit(container, outcome))
                node.authorize(vmid, to_change=self._to_change)
            self.outcomes.append(outcome)

    def _look_up(
        self, node: Node, vmid: int, guests: Mapping[int, tuple[str, str]], selection: Selection, outcome: Outcome
    ) -> Container | None:
        """Return None if the selection leaves it out. One on another node is refused, so that it can be followed."""
        outcome.name = ""
        if guests.get(vmid) != (node.name, "lxc"):
            if vmid in guests and guests[vmid][0] == node.name and not selection.matches("", ()):
                return None
            hint = f"{node.name} has: {listing(node.containers(), 12) or 'none'}"
            outcome.moved_to = home = require_lxc(vmid, guests, hint)
            raise bad_input(f"container {vmid} is on node {home}, not on {node.name}", f"run it with -i {home},")
        config = node_files.config(vmid)
        outcome.name, outcome.handover.is_here = config.name(vmid), True
        if not selection.matches(outcome.name, config.tags):
            return None
        expected_name = self.request.role.names.get(str(vmid))
        require_container(vmid, outcome.name, expected_name, template=config.get("template") == "1")
        return Container(node, vmid, config)


Step = Callable[[Session, Machine, Outcome], None]


@contextlib.contextmanager
def concluding(outcome: Outcome, explain: Callable[[Refusal], Refusal] = lambda failure: failure) -> Iterator[None]:
    """Time the work on one machine, and make whatever it raises that machine's verdict."""
    outcome.resume()
    try:
        yield
    except Refusal as refusal:
        outcome.finish(explain(refusal))
    except Exception as error:  # what was done so far, and the other containers, must still be reported
        outcome.finish(explain(unexpected(error)))
    else:
        outcome.finish(None)


def identity_of(credentials: Credentials | None) -> tuple[str, str]:
    """Return the back end, and who we are to Proxmox."""
    return ("https", credentials.identity) if credentials else ("local", "root@pam")


def _tell_of_parked(outcome: Outcome) -> None:
    for parking in Parkings(outcome.vmid or 0).all:
        for path in reversed(parking.in_use()):
            outcome.shm_parked_at = path if parking.point == SHM else outcome.shm_parked_at
            outcome.warn(
                f"the {parking.point} of an earlier boot is parked on {outcome.node} at {path}, and goes only into "
                f"a boot that we start; else copy from there what you need, and drop it with `umount {path}`"
            )
