# SPDX-License-Identifier: GPL-3.0-or-later
"""The Proxmox node that a module runs on: its guests, which of them run, and the way to Proxmox itself."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from .._linux import procfs
from .._linux.containers import find_init
from .._model.advice import THIS_HOST, playbook
from .._model.errors import Reason, Refusal, bad_input
from .._proxmox import node_files
from .._proxmox.backend import Backend
from .._proxmox.credentials import Credentials
from .._proxmox.https import Https
from .._proxmox.local import Local
from .._proxmox.selection import Selection, resolve_name

_FRESH_SECONDS = 1.0


class RunningInit(NamedTuple):
    """The init process of a container, which tells one boot of that container from every other."""

    pid: int
    start: int


class Node:
    """The Proxmox node that we run on. Making this object raises a refusal unless we are root on such a node."""

    def __init__(self, credentials: Credentials | None, expected_cluster: str) -> None:
        if not node_files.is_node():
            raise bad_input(
                f"{os.uname().nodename} is not a Proxmox node, and a vmid can be used only on one",
                [
                    "give the node as the host; or for this machine itself, leave vmid out, as in: ",
                    playbook("gpu_status.yml", host=THIS_HOST, gpu_reset_via="host"),
                ],
            )
        if os.geteuid() != 0:
            raise bad_input("with a vmid, the module must run as root on the node", "add -u root, or --become")
        self.name, self.cluster, self.peers = node_files.membership()
        if expected_cluster not in ("", self.cluster):
            raise bad_input(
                f"this {self.name} is not in cluster {expected_cluster}", "put that cluster's own node in the inventory"
            )
        self._credentials = credentials
        self._members: dict[int | None, list[int]] = {}
        self._members_read = 0.0

    @cached_property
    def backend(self) -> Backend:
        return Https(self._credentials, self.name) if self._credentials else Local(self.name)

    def forget(self) -> None:
        self._members_read = 0.0

    def boot_of(self, vmid: int, *, fresh: bool = False) -> RunningInit | None:
        """Return the container's init, or None if it is stopped.

        One scan of /proc serves all of a node's containers.
        """
        if fresh or time.monotonic() - self._members_read > _FRESH_SECONDS:
            pids_by_vmid: dict[int | None, list[int]] = {}
            for pid in procfs.numbered("/proc"):
                pids_by_vmid.setdefault(procfs.cgroup(pid)[0], []).append(pid)
            self._members = pids_by_vmid
            self._members_read = time.monotonic()
        init = find_init(self._members.get(vmid, ()))
        stat = procfs.stat(init) if init else None
        return RunningInit(init, stat.start) if init and stat else None

    def containers(self) -> list[int]:
        return sorted(vmid for vmid, place in node_files.guests().items() if place == (self.name, "lxc"))

    def vmids(self, selection: Selection, exclude: Sequence[str]) -> list[int]:
        """Return the ids that the selection means, in its order, without those in `exclude`."""
        if selection.containers is None:
            vmids = sorted(vmid for vmid, (node, _kind) in self._visible_guests.items() if node == self.name)
        else:
            names = self._names() if any(isinstance(item, str) for item in selection.containers) else {}
            vmids = [item if isinstance(item, int) else resolve_name(item, names) for item in selection.containers]
        excluded = set(exclude)
        return [vmid for vmid in dict.fromkeys(vmids) if str(vmid) not in excluded]

    def authorize(self, vmid: int, *, to_change: bool) -> None:
        """Refuse unless our identity has the rights on the container, and the API means the same container as we do."""
        status = self.backend.authorize(vmid, to_change=to_change)
        # Two clusters can each have a pve1 with a container 200, and the stop must reach the container that we looked
        # at. We ask twice, because a restart by another reset would also change the pid.
        if status and not _agrees(vmid, status.pid) and not _agrees(vmid, self.backend.status(vmid).pid):
            raise Refusal(
                Reason.API_ERROR,
                f"the API's container {vmid} on {self.name} is not the one on this machine",
                "point api_host at this node's own cluster",
            )

    @cached_property
    def _visible_guests(self) -> dict[int, tuple[str, str]]:
        allowed = self.backend.guests()
        return {vmid: place for vmid, place in node_files.guests().items() if vmid in allowed}

    def _names(self) -> dict[int, str]:
        containers = {vmid: node for vmid, (node, kind) in self._visible_guests.items() if kind == "lxc"}
        return {vmid: node_files.config(vmid, node).name(vmid) for vmid, node in containers.items()}


def _agrees(vmid: int, init: int | None) -> bool:
    """Tell whether the pid that the API gives as the container's init is in that container on this machine."""
    return init is None or procfs.cgroup(init)[0] == vmid
