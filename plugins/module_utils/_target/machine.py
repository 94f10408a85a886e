# SPDX-License-Identifier: GPL-3.0-or-later
"""What a module works on: a container seen from its node, or the machine that the module runs on."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from .._linux import procfs, state
from .._model.errors import NotATarget, Reason, Refusal
from .._nvidia.devices import DeviceNode, card_minor
from .._nvidia.nvml import Inventory
from .._proxmox import node_files
from .._proxmox.guest_config import GuestConfig
from .._proxmox.selection import require_not_held
from .._proxmox.tasks import STOPS
from .._restart.journal import DONE, STOPPING, Journal
from .._restart.parking import Parkings
from .guest import Guest, LocalSystem, System
from .node import Node

Devices = Mapping[str, DeviceNode]  # a /dev, by name
_SIGNS_OF_A_STOP = (Reason.CANNOT_VERIFY, Reason.CONTAINER_GPU_BROKEN)


class Grant(NamedTuple):
    minors: set[int]  # its working cards
    missing: tuple[str, ...]  # a sentence for each that it should have and NVML cannot reach


class Machine(ABC):
    vmid: int | None
    config: GuestConfig

    @abstractmethod
    def system(self) -> System:
        """Its files and programs. Refuses if it does not run."""

    @abstractmethod
    def refresh(self) -> None:
        """After a wait or a restart, nothing read so far can be trusted."""

    @abstractmethod
    def require_gpu(self, devices: Devices) -> None: ...

    @abstractmethod
    def require_no_restart(self) -> None: ...

    @abstractmethod
    def grant(self, devices: Devices, inventory: Inventory) -> Grant: ...

    @abstractmethod
    def sharers(self, inventory: Inventory) -> dict[int, list[int]]:
        """The other running containers that have each card."""

    def explain(self, failure: Refusal) -> Refusal:
        """Return the failure, or its deeper cause."""
        return failure

    @property
    def hides_its_hold(self) -> bool:
        """Whether it could have the tag gpu-hold without our seeing it."""
        return False

    def require_not_held(self) -> None:
        require_not_held(self.vmid, self.config.tags)


class Container(Machine):
    vmid: int

    def __init__(self, node: Node, vmid: int, config: GuestConfig) -> None:
        self.node = node
        self.vmid = vmid
        self.config = config
        self._boot: Guest | None = None  # the one that the work is on

    def expect_another_boot(self) -> None:
        self._boot = None

    def explain(self, failure: Refusal) -> Refusal:
        if failure.reason in _SIGNS_OF_A_STOP and self._boot and self._boot.has_stopped:
            message = f"somebody else has stopped container {self.vmid} during the run"
            return Refusal(
                Reason.CONTAINER_STOPPED, message, f"pct start {self.vmid} if it is still down, and run again"
            )
        return failure

    def guest(self, *, fresh: bool = False) -> Guest | None:
        return self.node.guest(self.vmid, fresh=fresh)

    def system(self) -> Guest:
        guest = self.guest()
        if guest is None and Journal.load(self.vmid).stop_is_ours():
            raise Refusal(
                Reason.CONTAINER_STOPPED,
                f"container {self.vmid} is DOWN: a restart of ours stopped it, and has not started it",
                f"start it with reset_training_node.yml -e vmid={self.vmid}",
            )
        if guest is None:
            raise NotATarget(
                Reason.CONTAINER_STOPPED,
                f"container {self.vmid} is stopped",
                f"pct start {self.vmid}, or let a reset start it with -e gpu_reset_start_stopped=true",
            )
        self._boot = guest if not guest.has_stopped else None  # a stop that hangs has its own report
        return guest

    def refresh(self) -> None:
        self.node.forget()
        self.config = node_files.config(self.vmid)

    def require_gpu(self, devices: Devices) -> None:
        named = any(_number_in(path) is not None or card_minor(path) is not None for path in self.config.device_lines)
        if not (named or self.config.hook_cards or any(node.card is not None for node in devices.values())):
            raise NotATarget(
                Reason.NO_GPU, f"container {self.vmid} has no NVIDIA GPU", f"check the id, and `pct config {self.vmid}`"
            )

    def require_no_restart(self) -> None:
        """For those who only look: a container in mid-restart, or without its /dev/shm, is not ready."""
        journal = Journal.load(self.vmid)
        if journal.phase == DONE:
            return
        if state.is_flocked(state.lock_path(str(self.vmid))):
            raise self.in_progress()
        if Parkings(self.vmid).occupied and journal.boot_is_ours(self.system()):
            raise Refusal(
                Reason.RESTART_UNSAFE,
                f"a restart of container {self.vmid} is unfinished, and its /dev/shm or /tmp is not back",
                f"finish it with reset_training_node.yml -e vmid={self.vmid}",
            )

    def in_progress(self) -> Refusal:
        """While another run, or its worker, has the container's lock."""
        journal = Journal.load(self.vmid)
        stops = [upid for upid in journal.tasks_since() if upid.kind in STOPS] if journal.phase == STOPPING else []
        if stops:
            message = f"container {self.vmid} is being restarted, and its stop has not ended (task {stops[-1]})"
            advice = (
                f"if it stays so, a process hangs in the kernel, often on a dead mount: on the node, `ps -eo "
                f"stat,wchan,cgroup,cmd | grep lxc/{self.vmid}/`; free it, and the container starts by itself"
            )
            return Refusal(Reason.IN_PROGRESS, message, advice)
        doing = "is being restarted" if journal.phase != DONE else "has another run at work on it"
        return Refusal(Reason.IN_PROGRESS, f"container {self.vmid} {doing}", "run again in a moment")

    def grant(self, devices: Devices, inventory: Inventory) -> Grant:
        minors = _minors_of(self.config, devices, inventory)
        lost = [f"/dev/nvidia{minor} has no working card behind it" for minor in sorted(minors - inventory.minors)]
        # NVML does not tell which device a card that it cannot open has.
        errors = f" ({'; '.join(inventory.failures)})" * bool(inventory.failures)
        missing = [*lost[:-1], lost[-1] + errors] if lost else inventory.failures * ("all" in self.config.hook_cards)
        return _checked(Grant(minors & inventory.minors, tuple(missing)))

    def sharers(self, inventory: Inventory) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for vmid in self.node.containers():
            guest = self.node.guest(vmid) if vmid != self.vmid else None
            for minor in _minors_of(node_files.config(vmid), guest.devices(), inventory) if guest else ():
                found.setdefault(minor, []).append(vmid)
        return found


class ThisMachine(Machine):
    """Inside a container, or bare metal. It has no config, so a spare device node says nothing."""

    vmid = None
    config = GuestConfig()

    @property
    def hides_its_hold(self) -> bool:
        return "lxc" in (procfs.environment(1).get("container"), procfs.text("/run/systemd/container").strip())

    def system(self) -> LocalSystem:
        return LocalSystem()

    def refresh(self) -> None:
        pass

    def require_gpu(self, devices: Devices) -> None:
        """Only NVML can tell, in `grant`."""

    def require_no_restart(self) -> None:
        pass

    def grant(self, devices: Devices, inventory: Inventory) -> Grant:
        if not inventory.cards and not inventory.failures:
            raise NotATarget(Reason.NO_GPU, f"{os.uname().nodename} has no NVIDIA GPU", "nvidia-smi -L")
        return _checked(Grant(_minors_of(self.config, devices, inventory) & inventory.minors, inventory.failures))

    def sharers(self, inventory: Inventory) -> dict[int, list[int]]:  # noqa: ARG002
        return {}


def _checked(grant: Grant) -> Grant:
    if not grant.minors and not grant.missing:
        raise Refusal(
            Reason.CONTAINER_GPU_BROKEN,
            "none of the cards that it is meant to have is there",
            "compare `ls -l /dev/nvidia*` on the node with the container's config",
        )
    return grant


def _minors_of(config: GuestConfig, devices: Devices, inventory: Inventory) -> set[int]:
    """What the config grants as well as what /dev shows: a container can delete its device nodes."""
    minors = {node.card for node in devices.values()}
    for path in config.device_lines:
        minor, number = card_minor(path), _number_in(path)
        minors.add(number if minor is None and number in inventory.minors else minor)
    wanted = config.hook_cards
    minors |= {card.minor for card in inventory.cards if wanted & {"all", str(card.index), card.uuid.lower()}}
    return {minor for minor in minors if minor is not None}


def _number_in(path: str) -> int | None:
    number = path.removeprefix("/dev/nvidia")
    return int(number) if number.isascii() and number.isdigit() else None
