# SPDX-License-Identifier: GPL-3.0-or-later
"""The machine that the module runs on: a container from inside, a VM, or bare metal."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .._linux import children, procfs
from .._linux.children import SEARCH_PATH, CommandResult
from .._linux.mounts import MountTable
from .._model.advice import ITS_NODE, ITS_VMID, playbook
from .._model.errors import NotATarget, Reason, bad_input
from .._model.observation import Vantage
from .._nvidia.devices import DeviceNode, device_nodes
from .._nvidia.nvml import CardInventory
from .._proxmox.guest_config import GuestConfig
from .target import Devices, Grant, Target, User, granted_minors, require_some

_FROM_INSIDE = Vantage(
    nobody="no process that is visible from here",
    find_owner=[
        "only the node can see other containers; its admin can look with ",
        playbook("gpu_status.yml", host=ITS_NODE, vmid="all"),
    ],
    restart=["restart the container, in Proxmox or with `pct reboot ", ITS_VMID, "` on its node"],
    hides_node=True,
)
_ON_A_HOST = Vantage(
    find_owner=["see whether `nvidia-smi` lists a process"],
    restart=["reboot this machine; nothing here restarts a host"],
)


class ThisMachine(Target):
    """The machine that the module runs on. It has no Proxmox config, so a spare device node says nothing."""

    vmid = None
    config = GuestConfig()
    init = 1

    def __init__(self) -> None:
        in_lxc = "lxc" in (procfs.environment(1).get("container"), procfs.text("/run/systemd/container").strip())
        self.vantage = _FROM_INSIDE if in_lxc else _ON_A_HOST

    def enter(self) -> None:
        pass

    def join_cgroup(self) -> None:
        pass

    def run(self, argv: Sequence[str], seconds: float, user: User | None = None, feed: bytes = b"") -> CommandResult:
        if user is None:
            return children.run(argv, seconds, feed)
        ids = {} if user.uid == os.geteuid() else {"user": user.uid, "group": user.gid, "extra_groups": []}
        return children.run(argv, seconds, feed, env={"PATH": SEARCH_PATH, **user.variables}, **ids)

    def as_root(self, argv: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        return ["env", "-i", *(f"{name}={value}" for name, value in {"PATH": SEARCH_PATH, **variables}.items()), *argv]

    def devices(self) -> dict[str, DeviceNode]:
        return device_nodes()

    def mounts(self) -> MountTable:
        return MountTable.of("self")

    def id_map(self, kind: str = "uid") -> list[tuple[int, ...]]:  # noqa: ARG002
        return []

    def outside_devices(self) -> set[str]:
        return set()

    def require_gpu(self, devices: Devices) -> None:
        """Do nothing: only NVML can tell whether this machine has a card, and `grant` asks it."""

    def grant(self, devices: Devices, inventory: CardInventory) -> Grant:
        if not inventory.cards and not inventory.failures:
            raise NotATarget(Reason.NO_GPU, f"{os.uname().nodename} has no NVIDIA GPU", "nvidia-smi -L")
        minors = granted_minors(self.config, devices, inventory) & inventory.minors
        return require_some(Grant(minors, inventory.failures))

    def sharers(self, inventory: CardInventory) -> dict[int, list[int]]:  # noqa: ARG002
        return {}

    def require_right_to_launch(self) -> None:
        if os.geteuid() != 0:
            raise bad_input("a launch must run as root, which starts it as gpu_launch_user", "add -u root, or --become")
