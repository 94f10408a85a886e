# SPDX-License-Identifier: GPL-3.0-or-later
"""Reaching into a container: its files from a child in its namespaces, its programs through lxc-attach."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from .._linux import children, procfs, syscalls
from .._linux.children import SEARCH_PATH, Ran
from .._linux.members import find_init
from .._linux.mounts import MountTable
from .._nvidia.devices import DeviceNode, device_nodes
from .files import (
    find_program,
)

T = TypeVar("T")

LOOK_SECONDS = 10
_NOT_FOUND = 127
_DEVICE_RULES = {"": ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"), "devices": ("/sys/fs/cgroup/devices",)}


class User(NamedTuple):
    uid: int
    gid: int
    variables: Mapping[str, str]  # they show on a command line, so none may be a secret


class System(ABC):
    """The files and programs of a running container, or of this machine."""

    init: int

    @abstractmethod
    def enter(self) -> None:
        """Take on its view of the files. Only ever done in a child."""

    @abstractmethod
    def run(self, argv: Sequence[str], seconds: float, user: User | None = None, feed: bytes = b"") -> Ran:
        """Run one of its programs, under its own confinement. Without `user`, as root."""

    @abstractmethod
    def devices(self) -> dict[str, DeviceNode]: ...

    @abstractmethod
    def mounts(self) -> MountTable: ...

    @abstractmethod
    def id_map(self, kind: str = "uid") -> list[tuple[int, ...]]: ...

    @property
    @abstractmethod
    def prefix(self) -> list[str]:
        """The words before a command with which a person runs it here."""

    @abstractmethod
    def outside_devices(self) -> set[str]:
        """The file systems that are known to outlive a restart, by device."""

    @abstractmethod
    def join_cgroup(self) -> None:
        """Come under its rules for devices. Only ever done in a child."""

    def denied(self, names: Sequence[str]) -> list[str]:
        """The devices that the kernel would not let it open. `access` asks the same rules, and wakes no driver."""

        def ask() -> list[str]:
            self.join_cgroup()
            self.enter()
            return [name for name in names if not os.access(f"/dev/{name}", os.R_OK | os.W_OK)]

        return children.call_all([ask], LOOK_SECONDS)[0]

    def run_program(self, argv: Sequence[str], seconds: float) -> Ran:
        """Run a program by its name, unless somebody other than root could have replaced it."""
        try:
            path = self.call(lambda: find_program(argv[0]))
        except OSError as error:
            return Ran(_NOT_FOUND, str(error))
        missing = Ran(_NOT_FOUND, f"there is no {argv[0]} that only root can replace")
        return self.run([path, *argv[1:]], seconds) if path else missing

    def call(self, function: Callable[[], T], seconds: float = LOOK_SECONDS) -> T:
        """Run our own code as its root, where even an absolute link stays inside."""

        def inside() -> T:
            self.enter()
            return function()

        return children.call_all([inside], seconds)[0]

    @property
    def runs_systemd(self) -> bool:
        init = procfs.stat(self.init)
        return bool(init and init.name == "systemd") or procfs.link(f"/proc/{self.init}/exe").endswith("/systemd")


class LocalSystem(System):
    init = 1

    def enter(self) -> None:
        pass

    def join_cgroup(self) -> None:
        pass

    def run(self, argv: Sequence[str], seconds: float, user: User | None = None, feed: bytes = b"") -> Ran:
        if user is None:
            return children.run(argv, seconds, feed)
        ids = {} if user.uid == os.geteuid() else {"user": user.uid, "group": user.gid, "extra_groups": []}
        return children.run(argv, seconds, feed, env={"PATH": SEARCH_PATH, **user.variables}, **ids)

    def devices(self) -> dict[str, DeviceNode]:
        return device_nodes()

    def mounts(self) -> MountTable:
        return MountTable.of("self")

    def id_map(self, kind: str = "uid") -> list[tuple[int, ...]]:  # noqa: ARG002
        return []

    @property
    def prefix(self) -> list[str]:
        return []

    def outside_devices(self) -> set[str]:
        return set()


@dataclass(frozen=True)
class Guest(System):
    """One boot of a container, seen from its node."""

    vmid: int
    init: int
    init_start: int

    @classmethod
    def among(cls, vmid: int, pids: Iterable[int]) -> Guest | None:
        """The container that has these processes, if it runs."""
        pid = find_init(pids)
        init = procfs.stat(pid) if pid else None
        return cls(vmid, pid, init.start) if pid and init else None

    @property
    def identity(self) -> list[int]:
        """Differs after a restart."""
        return [self.init, self.init_start]

    def enter(self, *, as_its_root: bool = True) -> None:
        pidfd = os.pidfd_open(self.init)
        now = procfs.stat(self.init)
        if now is None or now.start != self.init_start:
            raise ProcessLookupError("the container has stopped")
        own_users = as_its_root and bool(self.id_map())
        # From here on an import would run the container's code with our rights.
        sys.meta_path.clear()
        syscalls.setns(pidfd, syscalls.CLONE_NEWNS | (syscalls.CLONE_NEWUSER if own_users else 0))
        if own_users:
            os.setgroups([])
            os.setgid(0)
            os.setuid(0)
            syscalls.die_with_parent()  # a change of user clears it

    def join_cgroup(self) -> None:
        for line in procfs.text(f"/proc/{self.init}/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            for top in _DEVICE_RULES.get(controllers, ()):
                if os.path.exists(f"{top}/cgroup.procs"):
                    with open(f"{top}{path}/cgroup.procs", "wb") as members:
                        members.write(b"0")

    def run(self, argv: Sequence[str], seconds: float, user: User | None = None, feed: bytes = b"") -> Ran:
        return children.run(self.attached(argv, user), seconds, feed)

    def attached(self, argv: Sequence[str], user: User | None) -> list[str]:
        """As `pct exec` does after 1 s of Perl."""
        attach = ["lxc-attach", "-n", str(self.vmid), "--clear-env"]
        if user:
            variables = (f"--set-var={name}={value}" for name, value in {"PATH": SEARCH_PATH, **user.variables}.items())
            attach += [f"--uid={user.uid}", f"--gid={user.gid}", *variables]
        return [*attach, "--", *argv]

    def devices(self) -> dict[str, DeviceNode]:
        init = procfs.stat(self.init)
        if init is None or init.exiting:  # a stop that hangs: its namespaces are gone, its holders are not
            return {}
        return self.call(device_nodes)

    def mounts(self) -> MountTable:
        return MountTable.of(self.init)

    def id_map(self, kind: str = "uid") -> list[tuple[int, ...]]:
        return procfs.id_map(self.init, kind)

    @property
    def prefix(self) -> list[str]:
        return ["pct", "exec", str(self.vmid), "--"]

    @property
    def has_stopped(self) -> bool:
        init = procfs.stat(self.init)
        return init is None or init.start != self.init_start or init.dying

    def outside_devices(self) -> set[str]:
        return {mount.device for mount in MountTable.of("self").by_point.values()}


# The functions below describe whichever machine they run on: pass them to System.call.
