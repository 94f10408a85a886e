# SPDX-License-Identifier: GPL-3.0-or-later
"""Observing one container: which cards it has, their memory, and their holders."""

from __future__ import annotations

import time

from .._core.errors import NotATarget, Reason, Refusal, bad_input
from .._core.guest_config import GuestConfig
from .._core.holders import classify
from .._core.model import Card, Observation
from .._core.readiness import DeviceNode
from .._core.text import listing
from .._proxmox import node_files
from .._system import guest as guests
from .._system import procfs
from .._system.clock import Deadline
from .._system.guest import Guest
from .._system.nvml import Inventory
from .._system.scan import card_minor
from .site import Container, Site

_SHARED_SCAN_SECONDS = 2.0
_SETTLE_SECONDS = 1.5


class Target:
    def __init__(self, site: Site, container: Container) -> None:
        self.site = site
        self.vmid = container.vmid
        self.config = container.config
        self.outcome = container.outcome
        self.tolerance_mib: int = site.request["tolerance_mib"]
        nvml = site.nvml
        self.guest = site.running_guest(self.vmid)
        self.devices = devices_of(self.guest)
        if self.vmid is not None:
            require_gpu(self.vmid, self.config, self.devices)
        self._cards: tuple[Card, ...] = ()
        self._looked = False
        self._scan(everything=False)  # while the NVML child is still loading
        self._minors, self._missing = self._find_cards(nvml.inventory())
        self._chosen = self._choose(nvml.inventory())

    def observe(self, *, reread: bool = True) -> Observation:
        """Without `reread`, only the processes are read again: NVML can block while memory is being released."""
        if self._looked:
            self._scan(everything=False)
        self._looked = True
        seen = self._build(reread=reread)
        stale = time.monotonic() - self.site.scanner.scanned_all > _SHARED_SCAN_SECONDS
        # The rest of the node is read again only if it might explain some memory.
        if reread and (seen.unowned(self.tolerance_mib) or (stale and any(card.used_mib for card in seen.unheld()))):
            self._scan(everything=True)
            seen = self._build(reread=True)
        if reread:
            self.outcome.observed(seen)
        return seen

    def settled(self, seen: Observation, deadline: Deadline) -> Observation:
        """Memory can trail its holder. Wait while it falls, and briefly while it stands."""
        if not seen.unowned(self.tolerance_mib):
            return seen
        last, quiet = self.used_mib(), deadline.within(_SETTLE_SECONDS)
        for _ in deadline.polls(0.02):
            now = self.used_mib()
            if max(now, default=0) <= self.tolerance_mib or quiet.passed:
                break
            if sum(now) < sum(last):
                quiet = deadline.within(_SETTLE_SECONDS)
            last = now
        return self.observe()

    def used_mib(self) -> list[int]:
        return [card.used_mib or 0 for card in self.site.nvml.read(self._chosen, memory_only=True)]

    def reattach(self) -> None:
        """After a restart."""
        self.guest = self.site.guest(self.vmid, fresh=True) or self.site.running_guest(self.vmid)
        self.devices = devices_of(self.guest)
        self.config = node_files.config(self.vmid) if self.vmid else self.config
        self._minors, self._missing = self._find_cards(self.site.nvml.inventory())
        self._chosen = self._choose(self.site.nvml.inventory())

    def sharers(self) -> dict[int, list[int]]:
        """The other running containers that have each of our cards."""
        found: dict[int, list[int]] = {}
        for vmid in self.site.local_containers() if self.vmid else ():
            guest = self.site.guest(vmid) if vmid != self.vmid else None
            if guest:
                for minor in _minors_of(node_files.config(vmid), devices_of(guest), self.site.nvml.inventory()):
                    found.setdefault(minor, []).append(vmid)
        return found

    def _scan(self, *, everything: bool) -> None:
        scanner = self.site.scanner
        if everything or not scanner.scanned_all:
            scanner.scan_all()
        elif self._looked or time.monotonic() - scanner.scanned_all > _SHARED_SCAN_SECONDS:
            scanner.scan_container(self.vmid)

    def _build(self, *, reread: bool) -> Observation:
        if reread:
            self._cards = self.site.nvml.read(self._minors)
        processes = {pid: each for pid, each in self.site.scanner.processes.items() if pid != self.site.nvml.pid}
        return Observation(
            vmid=self.vmid,
            cards=tuple(card for card in self._cards if card.minor in self._chosen),
            processes=processes,
            users=classify(processes, self._cards, self.vmid, self.tolerance_mib),
            init=self.guest.init,
            other_cards=tuple(card for card in self._cards if card.minor not in self._chosen),
            missing=self._missing,
        )

    def _find_cards(self, inventory: Inventory) -> tuple[set[int], tuple[str, ...]]:
        known = {card.minor for card in inventory.cards}
        minors = _minors_of(self.config, self.devices, inventory)
        missing = [f"/dev/nvidia{minor} has no working card behind it" for minor in sorted(minors - known)]
        if self.vmid is None:
            missing = []  # without a config, a spare device node says nothing
        if missing or self.vmid is None or "all" in self.config.hook_cards:
            missing += inventory.failures
        if not minors & known and not missing:
            if self.vmid is None and not inventory.cards:
                raise NotATarget(Reason.NO_GPU, f"{self.site.node} has no NVIDIA GPU", "nvidia-smi -L")
            raise Refusal(
                Reason.CONTAINER_GPU_BROKEN,
                "none of the cards that it is meant to have is there",
                "compare `ls -l /dev/nvidia*` on the node with the container's config",
            )
        return minors & known, tuple(missing)

    def _choose(self, inventory: Inventory) -> set[int]:
        cards = [card for card in inventory.cards if card.minor in self._minors]
        names = {name: card.minor for card in cards for name in (str(card.index), card.uuid.lower())}
        unknown = [name for name in self.site.request.gpus if name not in names]
        if unknown:
            raise bad_input(
                f"gpus: {listing(unknown)} is not among its GPUs ({listing((c.index for c in cards), 16)})",
                "use the indexes or UUIDs that gpu_status.yml shows",
            )
        return {names[name] for name in self.site.request.gpus} or set(self._minors)


def devices_of(guest: Guest) -> dict[str, DeviceNode]:
    if guest.vmid is None:
        return guests.device_nodes()
    init = procfs.stat(guest.init)
    if init is None or init.exiting:  # a stop that hangs: its namespaces are gone, its holders are not
        return {}
    return guest.call(guests.device_nodes)


def require_gpu(vmid: int, config: GuestConfig, devices: dict[str, DeviceNode]) -> None:
    named = any(_number_in(path) is not None or card_minor(path) is not None for path in config.device_lines)
    if not (named or config.hook_cards or any(node.card is not None for node in devices.values())):
        raise NotATarget(Reason.NO_GPU, f"container {vmid} has no NVIDIA GPU", f"check the id, and `pct config {vmid}`")


def _minors_of(config: GuestConfig, devices: dict[str, DeviceNode], inventory: Inventory) -> set[int]:
    """What the config grants as well as what /dev shows: a container can delete its device nodes."""
    known = {card.minor for card in inventory.cards}
    minors = {node.card for node in devices.values()}
    for path in config.device_lines:
        minor, number = card_minor(path), _number_in(path)
        minors.add(number if minor is None and number in known else minor)
    wanted = config.hook_cards
    minors |= {card.minor for card in inventory.cards if wanted & {"all", str(card.index), card.uuid.lower()}}
    return {minor for minor in minors if minor is not None}


def _number_in(path: str) -> int | None:
    number = path.removeprefix("/dev/nvidia")
    return int(number) if number.isascii() and number.isdigit() else None
