# SPDX-License-Identifier: GPL-3.0-or-later
"""NVIDIA's device files and libraries, on whichever machine these functions run."""

from __future__ import annotations

import os
import re
import stat
from dataclasses import dataclass

from .._linux import procfs, syscalls

NVIDIA_MAJOR = 195
FIRST_CONTROL_MINOR = 254  # 254 is nvidia-modeset and 255 nvidiactl; cards lie below
CONTROL_MINOR = 255


@dataclass(frozen=True)
class DeviceNode:
    """An entry of /dev. A plain file, as a failed optional bind mount leaves, has no numbers."""

    major: int | None = None
    minor: int | None = None

    @property
    def card(self) -> int | None:
        is_card = self.major == NVIDIA_MAJOR and self.minor is not None and self.minor < FIRST_CONTROL_MINOR
        return self.minor if is_card else None


def card_minor(path: str) -> int | None:
    """Return the minor of the card behind a path. We go by device number, as a container may use any name for it."""
    return card_of(syscalls.identify(path))


def card_of(file: syscalls.FileIdentity | None) -> int | None:
    minor = driver_minor_of(file)
    return minor if minor is not None and minor < FIRST_CONTROL_MINOR else None


def driver_minor_of(file: syscalls.FileIdentity | None) -> int | None:
    return file.rdev_minor if file and stat.S_ISCHR(file.mode) and file.rdev_major == NVIDIA_MAJOR else None


_LIBRARY_DIRECTORIES = (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/nvidia/lib64")


def device_nodes() -> dict[str, DeviceNode]:
    """Return the character devices in /dev by name, and any other file there whose name begins with nvidia."""
    nodes = {}
    for name in os.listdir("/dev"):
        file = syscalls.identify(f"/dev/{name}")
        if file and stat.S_ISCHR(file.mode):
            nodes[name] = DeviceNode(file.rdev_major, file.rdev_minor)
        elif file and name.startswith("nvidia"):
            nodes[name] = DeviceNode()
    return nodes


def library_versions() -> dict[str, str]:
    """Return the version of each of the driver's libraries.

    We read it from the file's name, because loading a library would run the container's code.
    """
    versions: dict[str, str] = {}
    for library in ("libnvidia-ml", "libcuda"):
        for directory in _LIBRARY_DIRECTORIES:
            path = os.path.realpath(f"{directory}/{library}.so.1")
            match = re.search(r"\.so\.([0-9]{3,}\.[0-9.]+)$", path)
            if match and os.path.isfile(path) and "/compat/" not in path:  # a compat library is meant to be newer
                versions.setdefault(library, match[1])
    return versions


def uvm_major() -> int | None:
    """Return the major number that the running driver has given nvidia-uvm. It changes between boots."""
    match = re.search(r"^ *(\d+) nvidia-uvm$", procfs.text("/proc/devices"), re.MULTILINE)
    return int(match.group(1)) if match else device_nodes().get("nvidia-uvm", DeviceNode()).major
