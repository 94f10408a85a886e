# SPDX-License-Identifier: GPL-3.0-or-later
"""One module run: the targets that a request means, and taking each step on all of them."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from .._history import events, outbox, recorder
from .._linux import store
from .._linux.progress import Progress
from .._model.advice import on_host
from .._model.errors import NotATarget, PySpyWanted, Reason, Refusal, bad_input, unexpected
from .._model.seam import Handover, key_of
from .._model.text import listing, printable_tree
from .._observation.sensors import Sensors
from .._outcome.outcome import Address, Outcome
from .._proxmox import node_files
from .._proxmox.selection import Selection, require_container, require_lxc
from .._request.request import Request
from .._restart.status import tell_of_unfinished
from .._runs import records
from .._runs.record import Run
from .._target.container import Container
from .._target.node import Node
from .._target.target import Target
from .._target.this_machine import ThisMachine


class Visit(NamedTuple):
    """A target, and what has happened to it so far."""

    target: Target
    outcome: Outcome


class Session:
    """A refusal ends the work on that one target alone. Its outcome is whole once the session is left."""

    def __init__(self, request: Request, *, to_change: bool = False) -> None:
        self.request = request
        self.sensors = Sensors(request, partial(records.scopes, may_write=not request.check_mode))
        self.outcomes: list[Outcome] = []
        self.visits: list[Visit] = []  # of the targets that were found
        self.planned_runs: dict[int | None, Run] = {}  # found before a reset, for the launch after it
        self._progress = Progress(request.progress_token)
        self._to_change = to_change
        self._bystanders: list[Outcome] = []

    def __enter__(self) -> Session:
        if self.request.selection:
            self._find_containers(self.request.selection)
        else:
            self.outcomes.append(self._new_outcome(Address(os.uname().nodename, None)))
            self.visits.append(Visit(ThisMachine(), self.outcomes[0]))
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self.sensors.close()
        self._progress.close()
        if raised is PySpyWanted:  # its answer has no rows, so the events that it took along would be lost
            return
        for target, outcome in self.visits:
            if isinstance(target, Container):
                tell_of_unfinished(target, outcome)
        for outcome in self.outcomes:
            recorder.conclude(outcome)
        for outcome in self.outcomes[:1]:
            for path in sorted(store.damaged):
                outcome.warn(f"{path} on the node is damaged, and counts as missing")
        if self.request.role.notifies and self.sensors.leaves_notes:
            for outcome in (*(visit.outcome for visit in self.visits), *self._bystanders):
                outcome.handover.events = outbox.exchange(outcome.address.vmid, events.of(outcome))

    @property
    def vmids(self) -> list[int | None]:
        return [target.vmid for target, _outcome in self.visits]

    def leave_out(self, vmids: Collection[int | None]) -> None:
        """Drop these targets, as there is nothing to do or to say about them."""
        self.visits = [visit for visit in self.visits if visit.target.vmid not in vmids]
        self.outcomes = [outcome for outcome in self.outcomes if outcome.address.vmid not in vmids]

    def add_bystander(self, vmid: int, why: str) -> Outcome:
        """Give an outcome to a container that is no target, but of which there is something to tell."""
        outcome = self._new_outcome(Address(os.uname().nodename, vmid, ""))
        outcome.finish(NotATarget(Reason.NO_RUN, why))
        self.outcomes.append(outcome)
        self._bystanders.append(outcome)
        return outcome

    def narrowed(self, visit: Visit, request: Request) -> Session:
        """Return a session for this one target and another request, which shares what we look with."""
        other = copy.copy(self)
        other.request = request
        other.visits = [visit]
        other.sensors = copy.copy(self.sensors)
        other.sensors.options = request.cards
        return other

    def on_each_target(self, step: Step) -> None:
        """Take the step on each target that has not been refused."""
        for visit in self.visits:
            if visit.outcome.refusal is None:
                self.take(step, visit)

    def take(self, step: Step, visit: Visit) -> None:
        with _concluding(visit.outcome, visit.target.explain):
            step(self, visit.target, visit.outcome)

    def open_outcomes(self, node: str, vmids: Iterable[int], is_meant: Callable[[int, Outcome], bool]) -> None:
        """Give an outcome to each container for which `is_meant` returns True, or raises."""
        credentials = self.request.credentials
        backend, identity = ("https", credentials.identity) if credentials else ("local", "root@pam")
        for vmid in vmids:
            outcome = self._new_outcome(Address(node, vmid, backend=backend, identity=identity))
            with _concluding(outcome):
                if not is_meant(vmid, outcome):
                    continue
            self.outcomes.append(outcome)

    def _new_outcome(self, address: Address) -> Outcome:
        request = self.request
        outcome = Outcome(address, self._progress.show)
        playbook = {"playbook": request.role.playbook} if request.role.playbook else {}
        outcome.asked_by = {**printable_tree(dict(request.asked_by)), **playbook, "identity": address.identity}
        outcome.handover = Handover(**request.role.earlier.get(key_of(address.vmid), {})).for_next_module()
        return outcome

    def _find_containers(self, selection: Selection) -> None:
        node = Node(self.request.credentials, self.request.role.cluster)
        guests = node_files.guests()

        def is_meant(vmid: int, outcome: Outcome) -> bool:
            outcome.address.cluster = node.cluster
            outcome.handover.peers = node.peers
            container = self._look_up(node, vmid, guests, selection, outcome)
            if container:
                self.visits.append(Visit(container, outcome))
                node.authorize(vmid, to_change=self._to_change)
            return container is not None

        self.open_outcomes(node.name, node.vmids(selection, self.request.role.exclude), is_meant)

    def _look_up(
        self, node: Node, vmid: int, guests: Mapping[int, tuple[str, str]], selection: Selection, outcome: Outcome
    ) -> Container | None:
        """Return the container, or None if the selection leaves it out. Refuse a container of another node."""
        address = outcome.address
        address.name = ""
        if guests.get(vmid) != (node.name, "lxc"):
            if vmid in guests and guests[vmid][0] == node.name and not selection.matches("", ()):
                return None
            hint = f"{node.name} has: {listing(node.containers(), 12) or 'none'}"
            address.moved_to = home = require_lxc(vmid, guests, hint)
            raise bad_input(f"container {vmid} is on node {home}, not on {node.name}", ["run it with ", on_host(home)])
        config = node_files.config(vmid)
        address.name = config.name(vmid)
        outcome.handover.is_here = True
        if not selection.matches(address.name, config.tags):
            return None
        expected_name = self.request.role.names.get(str(vmid))
        require_container(vmid, address.name, expected_name, template=config.get("template") == "1")
        return Container(node, vmid, config)


Step = Callable[[Session, Target, Outcome], None]


@contextlib.contextmanager
def _concluding(outcome: Outcome, explain: Callable[[Refusal], Refusal] = lambda failure: failure) -> Iterator[None]:
    """Time the work on one target, and make whatever it raises that target's verdict."""
    outcome.resume()
    try:
        yield
    except Refusal as refusal:
        outcome.finish(explain(refusal))
    except Exception as error:  # what was done so far, and the other containers, must still be reported
        outcome.finish(explain(unexpected(error)))
    else:
        outcome.finish(None)
