# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether a container's volumes are there, as far as the node's own files tell."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._linux import syscalls
from .._linux.mounts import MountTable
from .._proxmox import node_files
from .._proxmox.guest_config import GuestConfig, main_value

_NETWORK_STORAGE = ("nfs", "cifs", "cephfs", "glusterfs")


def volume_problems(config: GuestConfig, node: str, *, running: bool) -> Iterator[tuple[str, str]]:
    """Yield the cause and the cure of each problem with the container's volumes and their storages."""
    storages = node_files.storages()
    for key, value in config.matching(r"rootfs|mp\d+"):
        name, colon, volume = main_value(value, "volume").partition(":")
        if not colon or name.startswith("/"):
            continue
        if problem := _storage_problem(name, storages.get(name), node):
            yield f"storage {name} {problem}", f"pvesm status --storage {name}"
        elif (path := _volume_path(name, storages[name], volume, running=running)) and not syscalls.identify(path):
            yield f"the volume {name}:{volume} of {key} is missing ({path})", f"pvesm list {name}"


def _volume_path(name: str, storage: dict[str, str], volume: str, *, running: bool) -> str:
    """Return the path at which a volume must be, or an empty text where that cannot be told.

    LVM and ZFS show a volume only while it is in use.
    """
    kind = storage["type"]
    parts = volume.split("/")
    if re.fullmatch(r"[0-9.]+", volume):  # this is a size, and the start will make the volume
        return ""
    if kind in ("dir", "btrfs", *_NETWORK_STORAGE):
        moved = re.search(r"(?:^|,)images=([^,]+)", storage.get("content-dirs", ""))
        path = "/".join([storage.get("path", f"/mnt/pve/{name}"), moved[1] if moved else "images", *parts[-2:]])
        return path.removesuffix(".raw") if kind == "btrfs" else path
    if running and kind in ("lvm", "lvmthin"):
        return f"/dev/{storage.get('vgname')}/{volume}"
    return f"{storage['mountpoint']}/{parts[-1]}" if running and kind == "zfspool" and "mountpoint" in storage else ""


def _storage_problem(name: str, storage: dict[str, str] | None, node: str) -> str:
    if storage is None:
        return "does not exist"
    if storage.get("disable", "0") != "0" or node not in storage.get("nodes", node).split(","):
        return "is disabled on this node"
    path = storage.get("path", f"/mnt/pve/{name}")
    mount_point = storage.get("is_mountpoint", "1" if storage["type"] in _NETWORK_STORAGE else "0")
    if mount_point not in ("0", "no", "off", "false"):
        point = mount_point if mount_point.startswith("/") else path.rstrip("/")
        return "" if point in MountTable.of("self").by_point else f"is not active: nothing is mounted at {point}"
    sign_of_life = {
        "dir": path,
        "btrfs": path,
        "lvm": f"/dev/{storage.get('vgname')}",
        "lvmthin": f"/dev/{storage.get('vgname')}",
        "zfspool": f"/proc/spl/kstat/zfs/{storage.get('pool', '').partition('/')[0]}",
    }.get(storage["type"])
    return f"is not active: {sign_of_life} is missing" if sign_of_life and not syscalls.identify(sign_of_life) else ""
