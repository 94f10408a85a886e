# SPDX-License-Identifier: GPL-3.0-or-later
"""Going through the machines that a request means. A refusal ends the work on that one alone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from .._core.errors import Refusal, bad_input, unexpected
from .._core.guest_config import GuestConfig
from .._core.outcome import Outcome
from .._core.selection import Selection, require_container, require_lxc
from .._core.text import listing, printable_tree
from .._proxmox import node_files
from .._proxmox.credentials import Credentials
from .._system import history, state
from .._system.progress import Progress
from .journal import Journal
from .machine import Container, Machine, ThisMachine
from .node import Node
from .request import Request

_OUTCOME_KEYS = ("ready", "reason", "message", "action", "timeline", "stops")

M = TypeVar("M", bound=Machine)
Work = Callable[[M, Outcome], None]
Prepare = Callable[[Sequence["int | None"]], None]


def for_each_machine(
    request: Request, progress: Progress, work: Work[Machine], *, to_change: bool, first: Prepare = lambda _: None
) -> list[Outcome]:
    """`first` is told all the containers before any is worked on."""
    if request.selection:
        return for_each_container(request, request.selection, progress, work, to_change=to_change, first=first)
    first([None])
    outcome = Outcome(os.uname().nodename, None, progress.show)
    outcome.asked_by = _asked_by(request, None)
    with concluding(outcome):
        work(ThisMachine(), outcome)
    return [outcome]


def for_each_container(
    request: Request,
    selection: Selection,
    progress: Progress,
    work: Work[Container],
    *,
    to_change: bool,
    first: Prepare = lambda _: None,
) -> list[Outcome]:
    node, outcomes = Node(request.credentials, request.role.cluster), []
    guests = node_files.guests()
    vmids = node.vmids(selection, request.role.exclude)
    first(vmids)
    for vmid in vmids:
        outcome = Outcome(node.name, vmid, progress.show)
        outcome.cluster, outcome.handover.peers = node.cluster, node.peers
        outcome.backend, outcome.identity = identity_of(request.credentials)
        outcome.asked_by = _asked_by(request, outcome.identity)
        with concluding(outcome):
            outcome.handover.is_here = is_here = guests.get(vmid) == (node.name, "lxc")
            config = node_files.config(vmid) if is_here else GuestConfig()
            outcome.name = name = config.name(vmid) if is_here else ""
            # A container on another node is not ruled out here, so that it can be followed.
            if vmid in guests and guests[vmid][0] == node.name and not selection.matches(name, config.tags):
                continue
            if not is_here:
                hint = f"{node.name} has: {listing(node.containers(), 12) or 'none'}"
                outcome.moved_to = home = require_lxc(vmid, guests, hint)
                raise bad_input(f"container {vmid} is on node {home}, not on {node.name}", f"run it with -i {home},")
            require_container(vmid, name, request.role.names.get(str(vmid)), template=config.get("template") == "1")
            node.authorize(vmid, to_change=to_change)
            work(Container(node, vmid, config), outcome)
        if outcome.refusal and outcome.handover.is_here:
            with contextlib.suppress(Refusal, OSError):
                outcome.left_down = (Journal.load(vmid).stop_is_ours() and not node.guest(vmid, fresh=True)) or None
        for path in reversed(state.parked(vmid)):
            outcome.shm_parked_at = path
            outcome.warn(
                f"the /dev/shm of an earlier boot is parked on {node.name} at {path}, and goes only into a boot that "
                f"we start; else copy from there what you need, and drop it with `umount {path}`"
            )
        outcomes.append(outcome)
    return outcomes


@contextlib.contextmanager
def concluding(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        outcome.finish(refusal)
    except Exception as error:  # what was done so far, and the other containers, must still be reported
        outcome.finish(unexpected(error))
    else:
        outcome.finish(None)
    if outcome.evidence_file:
        row = outcome.as_dict()
        with contextlib.suppress(OSError, ValueError):  # its evidence is there, and the result has this too
            history.amend(outcome.evidence_file, {"outcome": {key: row[key] for key in _OUTCOME_KEYS}})


def _asked_by(request: Request, identity: str | None) -> dict[str, str | None]:
    playbook = {"playbook": request.role.playbook} if request.role.playbook else {}
    return {**printable_tree(dict(request.asked_by)), **playbook, "identity": identity}


def identity_of(credentials: Credentials | None) -> tuple[str, str]:
    """The back end, and who we are to Proxmox."""
    return ("https", credentials.identity) if credentials else ("local", "root@pam")
