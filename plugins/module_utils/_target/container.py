# SPDX-License-Identifier: GPL-3.0-or-later
"""A container, seen from its node: its files from a child in its namespaces, its programs through lxc-attach."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from .._linux import children, procfs, syscalls
from .._linux.children import SEARCH_PATH, CommandResult
from .._linux.mounts import MountTable
from .._model.advice import extra_vars
from .._model.errors import NotATarget, Reason, Refusal
from .._model.observation import Vantage
from .._nvidia import driver
from .._nvidia.devices import DeviceNode, card_minor, device_nodes
from .._nvidia.nvml import CardInventory
from .._proxmox import node_files
from .._proxmox.guest_config import GuestConfig
from .node import Node
from .target import Devices, Grant, Target, User, granted_minors, number_in, require_some

_DEVICE_RULES = {"": ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"), "devices": ("/sys/fs/cgroup/devices",)}
_SIGNS_OF_A_STOP = (Reason.CANNOT_VERIFY, Reason.CONTAINER_GPU_BROKEN)


class Container(Target):
    """A container of this node. The object reaches into the one boot to which it was last attached."""

    vmid: int

    def __init__(self, node: Node, vmid: int, config: GuestConfig) -> None:
        self.node = node
        self.vmid = vmid
        self.config = config
        self.init = self._init_start = 0
        self._should_run = False
        self.vantage = Vantage(
            vmid=vmid,
            find_owner=["run ", Vantage(vmid).reset()],
            restart=["run again with ", extra_vars(gpu_reset_restart="if_needed")],
            prefix=("pct", "exec", str(vmid), "--"),
        )

    def running(self, *, fresh: bool = False) -> Container | None:
        """Return a copy of this object that is attached to the container's current boot, or None if it is stopped."""
        boot = self.node.boot_of(self.vmid, fresh=fresh)
        if boot is None:
            return None
        copy = Container(self.node, self.vmid, self.config)
        copy.init, copy._init_start = boot
        return copy

    def attach(self) -> None:
        boot = self.node.boot_of(self.vmid)
        if boot is None:
            raise NotATarget(
                Reason.CONTAINER_STOPPED,
                f"container {self.vmid} is stopped",
                [f"pct start {self.vmid}, or let a reset start it with ", extra_vars(gpu_reset_start_stopped="true")],
            )
        self.init, self._init_start = boot
        self._should_run = not self.has_stopped  # a stop that hangs is reported elsewhere

    def expect_another_boot(self) -> None:
        self._should_run = False

    def refresh(self) -> None:
        self.node.forget()
        self.config = node_files.config(self.vmid)

    @property
    def identity(self) -> list[int]:
        """Return the pid and the start time of the container's init, which differ after a restart."""
        return [self.init, self._init_start]

    @property
    def has_stopped(self) -> bool:
        init = procfs.stat(self.init)
        return init is None or init.start != self._init_start or init.dying

    def explain(self, failure: Refusal) -> Refusal:
        if failure.reason in _SIGNS_OF_A_STOP and self._should_run and self.has_stopped:
            message = f"somebody else has stopped container {self.vmid} while the playbook was at work"
            advice = f"pct start {self.vmid} if it is still down, and run again"
            return Refusal(Reason.CONTAINER_STOPPED, message, advice)
        return failure

    def enter(self, *, as_its_root: bool = True) -> None:
        self._join(syscalls.CLONE_NEWNS, as_its_root=as_its_root)

    def become_its_root(self) -> None:
        """Go on with the rights of the container's root, but with the node's files. Call this only in a child."""
        if self.id_map():
            self._join(0, as_its_root=True)

    def _join(self, namespaces: int, *, as_its_root: bool) -> None:
        pidfd = os.pidfd_open(self.init)
        now = procfs.stat(self.init)
        if now is None or now.start != self._init_start:
            raise ProcessLookupError("the container has stopped")
        joins_user_namespace = as_its_root and bool(self.id_map())
        # From here on an import would run the container's code with our rights.
        sys.meta_path.clear()
        syscalls.setns(pidfd, namespaces | (syscalls.CLONE_NEWUSER if joins_user_namespace else 0))
        if joins_user_namespace:
            os.setgroups([])
            os.setgid(0)
            os.setuid(0)
            syscalls.die_with_parent()  # a change of user clears that setting

    def join_network(self) -> None:
        syscalls.setns(os.pidfd_open(self.init), syscalls.CLONE_NEWNET)

    def join_cgroup(self) -> None:
        for line in procfs.text(f"/proc/{self.init}/cgroup").splitlines():
            _number, controllers, path = line.split(":", 2)
            for top in _DEVICE_RULES.get(controllers, ()):
                if os.path.exists(f"{top}/cgroup.procs"):
                    with open(f"{top}{path}/cgroup.procs", "wb") as members:
                        members.write(b"0")

    def run(self, argv: Sequence[str], seconds: float, user: User | None = None, feed: bytes = b"") -> CommandResult:
        return children.run(self._attached(argv, user), seconds, feed)

    def as_root(self, argv: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        return self._attached(argv, User(0, 0, variables))

    def devices(self) -> dict[str, DeviceNode]:
        init = procfs.stat(self.init)
        # In a stop that hangs, the container's namespaces are gone while its holders are not.
        if init is None or init.exiting:
            return {}
        return self.call(device_nodes)

    def mounts(self) -> MountTable:
        return MountTable.of(self.init)

    def id_map(self, kind: str = "uid") -> list[tuple[int, ...]]:
        return procfs.id_map(self.init, kind)

    def outside_devices(self) -> set[str]:
        return {mount.device for mount in MountTable.of("self").by_point.values()}

    def require_gpu(self, devices: Devices) -> None:
        named = any(number_in(path) is not None or card_minor(path) is not None for path in self.config.device_lines)
        if not (named or self.config.hook_cards or any(node.card is not None for node in devices.values())):
            raise NotATarget(
                Reason.NO_GPU, f"container {self.vmid} has no NVIDIA GPU", f"check the id, and `pct config {self.vmid}`"
            )

    def grant(self, devices: Devices, inventory: CardInventory) -> Grant:
        minors = granted_minors(self.config, devices, inventory)
        missing = [f"/dev/nvidia{minor} has no working card behind it" for minor in sorted(minors - inventory.minors)]
        # NVML does not tell which device belongs to a card that it cannot open.
        if missing and inventory.failures:
            missing[-1] += f" ({'; '.join(inventory.failures)})"
        elif missing and (cause := driver.cause(driver.read(), Reason.GPU_UNHEALTHY)):
            missing[-1] += f" ({cause.message}; if it is that one, {cause.plain_advice})"
        elif "all" in self.config.hook_cards:
            missing += inventory.failures
        return require_some(Grant(minors & inventory.minors, tuple(missing)))

    def sharers(self, inventory: CardInventory) -> dict[int, list[int]]:
        vmids_by_minor: dict[int, list[int]] = {}
        for vmid in self.node.containers():
            if vmid != self.vmid and (other := Container(self.node, vmid, GuestConfig()).running()):
                for minor in granted_minors(node_files.config(vmid), other.devices(), inventory):
                    vmids_by_minor.setdefault(minor, []).append(vmid)
        return vmids_by_minor

    def require_right_to_launch(self) -> None:
        self.node.backend.require(self.vmid, "VM.Console")

    def _attached(self, argv: Sequence[str], user: User | None) -> list[str]:
        """Return the lxc-attach command that `pct exec` would run, after a second of Perl."""
        attach = ["lxc-attach", "-n", str(self.vmid), "--clear-env"]
        if user:
            variables = (f"--set-var={name}={value}" for name, value in {"PATH": SEARCH_PATH, **user.variables}.items())
            attach += [f"--uid={user.uid}", f"--gid={user.gid}", *variables]
        return [*attach, "--", *argv]
