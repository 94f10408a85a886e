# SPDX-License-Identifier: GPL-3.0-or-later
"""The machine that a module runs on, and the containers on it that the request means."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from .._core.errors import NotATarget, Reason, Refusal, bad_input, unexpected
from .._core.guest_config import GuestConfig
from .._core.outcome import Outcome
from .._core.selection import is_selected, require_container, require_lxc
from .._core.text import listing
from .._proxmox import node_files
from .._proxmox.backend import Backend
from .._system import procfs, scan
from .._system.guest import Guest
from .._system.nvml import Nvml
from .._system.progress import Progress
from .request import Request

_FRESH_SECONDS = 1.0


@dataclass(frozen=True)
class Container:
    """With `vmid` None, the machine itself."""

    vmid: int | None
    config: GuestConfig
    outcome: Outcome


class Site:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.scanner = scan.Scanner()
        self.progress = Progress(request.from_controller("progress"))
        self.node, self.cluster = os.uname().nodename, ""
        self._members: dict[int | None, list[int]] = {}
        self._members_read = 0.0
        if request.local:
            return
        if not node_files.is_node():
            raise bad_input(
                f"{self.node} is not a Proxmox node, and a vmid can be used only on one",
                "give the node as the host; or, to act on this machine itself, leave vmid out",
            )
        if os.geteuid() != 0:
            raise bad_input("with a vmid, the module must run as root on the node", "add -u root, or --become")
        self.node, self.cluster = node_files.names()
        expected = request.from_controller("cluster")
        if expected and expected != self.cluster:
            raise bad_input(
                f"this {self.node} is not in cluster {expected}", "put that cluster's own node in the inventory"
            )

    @cached_property
    def nvml(self) -> Nvml:
        return Nvml(self.request["nvml_timeout"])

    @cached_property
    def backend(self) -> Backend:
        # Imported late, here and elsewhere: a node may have to compile each file, for every task.
        if self.request.credentials:
            from .._proxmox.https import Https

            return Https(self.request.credentials, self.node, self.request.from_controller("ca_text", ""))
        from .._proxmox.local import Local

        return Local(self.node)

    def close(self) -> None:
        self.progress.close()
        if "nvml" in self.__dict__:
            self.nvml.close()

    def forget(self) -> None:
        """After a wait or a restart, nothing read so far can be trusted."""
        self._members_read = self.scanner.scanned_all = 0.0

    def guest(self, vmid: int | None, *, fresh: bool = False) -> Guest | None:
        """The container if it runs. One pass over /proc serves all of a node's containers."""
        if vmid is None:
            return Guest()
        if fresh or time.monotonic() - self._members_read > _FRESH_SECONDS:
            self._members = {}
            for pid in procfs.numbered("/proc"):
                self._members.setdefault(procfs.cgroup(pid)[0], []).append(pid)
            self._members_read = time.monotonic()
        return Guest.among(vmid, self._members.get(vmid, ()))

    def running_guest(self, vmid: int | None) -> Guest:
        guest = self.guest(vmid)
        if guest is None:
            raise NotATarget(
                Reason.CONTAINER_STOPPED,
                f"container {vmid} is stopped",
                f"pct start {vmid}, or let a reset start it with -e gpu_reset_start_stopped=true",
            )
        return guest

    def local_containers(self) -> list[int]:
        return sorted(vmid for vmid, place in node_files.guests().items() if place == (self.node, "lxc"))

    def visit(self, work: Callable[[Site, Container], None], *, to_change: bool) -> list[Container]:
        """Do `work` for each container that the request means; a refusal ends the work on that one alone."""
        if self.request.local:
            container = Container(None, GuestConfig(), Outcome(self.node, None, self.progress.show))
            with concluding(container.outcome):
                work(self, container)
            return [container]

        guests = node_files.guests()
        visited = []
        for vmid in self._vmids(guests):
            outcome = Outcome(self.node, vmid, self.progress.show)
            outcome.facts.update(cluster=self.cluster, **identity_of(self.request))
            container = Container(vmid, GuestConfig(), outcome)
            with concluding(outcome):
                is_here = guests.get(vmid) == (self.node, "lxc")
                container = Container(vmid, node_files.config(vmid) if is_here else GuestConfig(), outcome)
                name = container.config.get("hostname") or (f"CT{vmid}" if is_here else "")
                outcome.facts["name"] = name
                # A container on another node is not ruled out here, so that it can be followed.
                elsewhere = vmid in guests and guests[vmid][0] != self.node
                if (
                    not elsewhere
                    and vmid in guests
                    and not is_selected(self.request.options, name, container.config.tags)
                ):
                    continue
                self._require_here(vmid, guests, outcome)
                template = container.config.get("template") == "1"
                require_container(vmid, name, self.request.about(vmid, "name"), template=template)
                self._authorize(vmid, to_change=to_change)
                work(self, container)
            visited.append(container)
        return visited

    def _vmids(self, guests: dict[int, tuple[str, str]]) -> list[int]:
        if self.request.vmids is not None:
            return self.request.vmids
        here = {vmid for vmid, (node, _) in guests.items() if node == self.node}
        if self.request.credentials:
            here &= set(self.backend.guests())
        return sorted(here - set(self.request.from_controller("exclude", ())))

    def _require_here(self, vmid: int, guests: dict[int, tuple[str, str]], outcome: Outcome) -> None:
        node = require_lxc(vmid, guests, f"{self.node} has: {listing(self.local_containers(), 12) or 'none'}")
        if node != self.node:
            outcome.facts["moved_to"] = node
            raise bad_input(f"container {vmid} is on node {node}, not on {self.node}", f"run it with -i {node},")

    def _authorize(self, vmid: int, *, to_change: bool) -> None:
        if not self.request.credentials:
            return
        status = self.backend.authorize(vmid, to_change=to_change)
        # Two clusters can each have a pve1 with a container 200; the stop must reach the one that we looked at.
        # Asked twice, as a restart by another run would also change the pid.
        if status and not self._agrees(vmid, status.pid) and not self._agrees(vmid, self.backend.status(vmid).pid):
            raise Refusal(
                Reason.API_ERROR,
                f"the API's container {vmid} on {self.node} is not the one on this machine",
                "point api_host at this node's own cluster",
            )

    @staticmethod
    def _agrees(vmid: int, init: int | None) -> bool:
        return init is None or procfs.cgroup(init)[0] == vmid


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


def identity_of(request: Request) -> dict[str, str]:
    if request.credentials:
        return {"backend": "https", "identity": request.credentials.identity}
    return {"backend": "local", "identity": "root@pam"}
