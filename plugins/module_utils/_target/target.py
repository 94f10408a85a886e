# SPDX-License-Identifier: GPL-3.0-or-later
"""What a module works on: a container seen from its node, or the machine that the module runs on."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from .._linux import children, procfs
from .._linux.children import CommandResult
from .._linux.mounts import MountTable
from .._model.errors import Reason, Refusal
from .._model.observation import Vantage
from .._nvidia.devices import DeviceNode, card_minor
from .._nvidia.nvml import CardInventory
from .._proxmox.guest_config import GuestConfig
from .._proxmox.selection import require_not_held
from .files import find_program

T = TypeVar("T")
Devices = Mapping[str, DeviceNode]  # a /dev, by name

LOOK_SECONDS = 10
_NOT_FOUND = 127


class User(NamedTuple):
    """The user as whom a program runs."""

    uid: int
    gid: int
    variables: Mapping[str, str]  # these show on a command line, so none may be a secret


class Grant(NamedTuple):
    """The cards that a target has been given."""

    minors: set[int]  # of the cards that work
    missing: tuple[str, ...]  # a sentence for each card that NVML cannot reach


class Target(ABC):
    """The cards, files and programs of a container or of this machine.

    Only the subclasses `Container` and `ThisMachine` know which of the two a target is.
    """

    vmid: int | None
    config: GuestConfig
    vantage: Vantage
    init: int

    def attach(self) -> None:  # noqa: B027
        """Turn to the target's current boot. Refuse if the target is stopped."""

    def refresh(self) -> None:  # noqa: B027
        """Forget what was read about the target so far, as is needed after a wait."""

    @abstractmethod
    def enter(self) -> None:
        """Take on the target's view of the files. Call this only in a child."""

    def join_network(self) -> None:  # noqa: B027
        """Take on the target's view of the network. Call this only in a child."""

    @abstractmethod
    def join_cgroup(self) -> None:
        """Come under the target's rules for devices. Call this only in a child."""

    @abstractmethod
    def run(self, argv: Sequence[str], seconds: float, user: User | None = None, feed: bytes = b"") -> CommandResult:
        """Run a program of the target under the target's own confinement, as `user` or else as root."""

    @abstractmethod
    def as_root(self, argv: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        """Return the command that runs `argv` in the target as root, with no variables but `variables` and PATH."""

    @abstractmethod
    def devices(self) -> dict[str, DeviceNode]: ...

    @abstractmethod
    def mounts(self) -> MountTable: ...

    @abstractmethod
    def id_map(self, kind: str = "uid") -> list[tuple[int, ...]]: ...

    @abstractmethod
    def outside_devices(self) -> set[str]:
        """Return the file systems that are known to outlive a restart, by device."""

    @abstractmethod
    def require_gpu(self, devices: Devices) -> None: ...

    @abstractmethod
    def grant(self, devices: Devices, inventory: CardInventory) -> Grant: ...

    @abstractmethod
    def sharers(self, inventory: CardInventory) -> dict[int, list[int]]:
        """Return the ids of the other running containers that have each card, by the card's minor."""

    @abstractmethod
    def require_right_to_launch(self) -> None: ...

    def explain(self, failure: Refusal) -> Refusal:
        """Return the deeper cause of a failure if the target knows one, and else the failure itself."""
        return failure

    def require_not_held(self) -> None:
        require_not_held(self.vmid, self.config.tags)

    def call(self, function: Callable[[], T], seconds: float = LOOK_SECONDS) -> T:
        """Call a function of ours in a child, as the target's root, where even an absolute link stays inside."""

        def inside() -> T:
            self.enter()
            return function()

        return children.call_all([inside], seconds)[0]

    def run_program(self, argv: Sequence[str], seconds: float) -> CommandResult:
        """Run a program by its name, unless somebody other than root could have replaced it."""
        try:
            path = self.call(lambda: find_program(argv[0]))
        except OSError as error:
            return CommandResult(_NOT_FOUND, str(error))
        missing = CommandResult(_NOT_FOUND, f"there is no {argv[0]} that only root can replace")
        return self.run([path, *argv[1:]], seconds) if path else missing

    def denied(self, names: Sequence[str]) -> list[str]:
        """Return the names of the devices that the kernel would not let the target open.

        `access` asks the cgroup's rules, and wakes no driver.
        """

        def ask() -> list[str]:
            self.join_cgroup()
            self.enter()
            return [name for name in names if not os.access(f"/dev/{name}", os.R_OK | os.W_OK)]

        return children.call_all([ask], LOOK_SECONDS)[0]

    @property
    def runs_systemd(self) -> bool:
        init = procfs.stat(self.init)
        return bool(init and init.name == "systemd") or procfs.link(f"/proc/{self.init}/exe").endswith("/systemd")


def require_some(grant: Grant) -> Grant:
    """Return the grant, or refuse if it names no card at all."""
    if not grant.minors and not grant.missing:
        raise Refusal(
            Reason.CONTAINER_GPU_BROKEN,
            "none of the cards that it is meant to have is there",
            "compare `ls -l /dev/nvidia*` on the node with the container's config",
        )
    return grant


def granted_minors(config: GuestConfig, devices: Devices, inventory: CardInventory) -> set[int]:
    """Return the minors of the cards that the config grants or that /dev shows.

    /dev alone is not enough, because a container can delete its device nodes.
    """
    minors = {node.card for node in devices.values()}
    for path in config.device_lines:
        minor = card_minor(path)
        number = number_in(path)
        minors.add(number if minor is None and number in inventory.minors else minor)
    wanted = config.hook_cards
    minors |= {card.minor for card in inventory.cards if wanted & {"all", str(card.index), card.uuid.lower()}}
    return {minor for minor in minors if minor is not None}


def number_in(path: str) -> int | None:
    """Return the N of /dev/nvidiaN."""
    number = path.removeprefix("/dev/nvidia")
    return int(number) if number.isascii() and number.isdigit() else None
