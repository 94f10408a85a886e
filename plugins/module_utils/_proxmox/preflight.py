# SPDX-License-Identifier: GPL-3.0-or-later
"""What would keep a container from starting again, found before it is stopped."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._core.errors import Reason, Refusal
from .._core.guest_config import GuestConfig, main_value
from .._core.text import listing
from .._system import guest, syscalls
from .._system.mounts import MountTable
from . import node_files

_NETWORK_STORAGE = ("nfs", "cifs", "cephfs", "glusterfs")
# Sessions that last as long as somebody looks at a console, and block nothing.
_CONSOLE_TASKS = ("vncproxy", "termproxy", "spiceproxy")
DISCARD_SHM = "save its files, then run again with -e gpu_reset_shm=discard"
NO_QUORUM = "the cluster has no quorum"


class Blocker(NamedTuple):
    cause: str
    cure: str


def refusal(blockers: Sequence[Blocker]) -> Refusal:
    return Refusal(
        Reason.RESTART_UNSAFE,
        f"a restart is needed, but {blockers[0].cause}",
        blockers[0].cure,
        [f"also, {blocker.cause}" for blocker in blockers[1:]],
    )


def pending_blockers(changes: Sequence[str]) -> list[Blocker]:
    cure = "apply or revert them (pct pending), or allow it with -e gpu_reset_allow_pending=true"
    return [Blocker(f"the start would commit pending changes: {listing(changes, 20)}", cure)] if changes else []


def ha_blockers(ha_state: str | None) -> list[Blocker]:
    settled = ha_state in (None, "started")
    return [] if settled else [Blocker(f"its HA state is {ha_state}, not started", "ha-manager status")]


def busy_blockers(vmid: int, lock: str, running_tasks: Sequence[object]) -> list[Blocker]:
    """Obstacles that pass by themselves, and are worth waiting for."""
    found = [Blocker(f"task {upid} is running", "run again when it has ended") for upid in running_tasks]
    if lock:
        found.insert(0, Blocker(f"the container is locked ({lock})", f"wait; if nothing is at work: pct unlock {vmid}"))
    return found


def passing_blockers(vmid: int) -> list[Blocker]:
    running = [
        upid for upid in node_files.tasks(vmid) if upid.kind not in _CONSOLE_TASKS and node_files.is_running(upid)
    ]
    found = busy_blockers(vmid, node_files.config(vmid).get("lock"), running)
    if not found and node_files.config_file_locked(vmid):
        found.append(Blocker("another operation holds the lock on its config file", "run again when it has ended"))
    return found


def start_blockers(config: GuestConfig, node: str, driver_version: str, *, allow_pending: bool) -> list[Blocker]:
    found = [] if node_files.has_quorum() else [Blocker(NO_QUORUM, "pvecm status")]
    if allow_pending:
        config = config.with_pending()
    found += pending_blockers(config.pending)
    for check in (_devices, _binds, _bridges, _hook_script):
        found += check(config)
    return [*found, *_volumes(config, node), *hook_blockers(config, driver_version)]


def _devices(config: GuestConfig) -> Iterator[Blocker]:
    for path, line in config.passed_devices.items():
        file = syscalls.identify(path)
        if not file or not (stat.S_ISCHR(file.mode) or stat.S_ISBLK(file.mode)):
            problem = "is not a device" if file else "does not exist"
            yield Blocker(f"{path} {problem} on the node (`{line}`)", "restore it; for NVIDIA: nvidia-modprobe -c0 -u")


def _binds(config: GuestConfig) -> Iterator[Blocker]:
    required = [(source, line) for source, optional, line in config.bind_mounts if not optional]
    required += [(main_value(value, "volume"), f"{key}: {value}") for key, value in config.matching(r"mp\d+")]
    for source, line in required:
        if source.startswith("/") and not syscalls.identify(source):
            yield Blocker(f"{source} does not exist on the node (`{line}`)", "restore it, or remove that line")


def _bridges(config: GuestConfig) -> Iterator[Blocker]:
    for key, value in config.matching(r"net\d+"):
        bridge = re.search(r"(?:^|,)bridge=([\w.-]+)", value)
        if bridge and not os.path.exists(f"/sys/class/net/{bridge.group(1)}"):
            yield Blocker(f"bridge {bridge.group(1)} of {key} does not exist", "ifreload -a")


def _hook_script(config: GuestConfig) -> Iterator[Blocker]:
    volume = config.get("hookscript")
    if volume:
        name, _, relative = volume.partition(":")
        storage = node_files.storages().get(name, {})
        moved = re.search(r"(?:^|,)snippets=([^,]+)", storage.get("content-dirs", ""))
        relative = relative.replace("snippets", moved.group(1), 1) if moved else relative
        file = syscalls.identify(f"{storage.get('path', f'/mnt/pve/{name}')}/{relative}")
        if not file or not file.mode & stat.S_IXUSR:
            yield Blocker(f"the hook script {volume} is missing or not executable", f"ls -l $(pvesm path {volume})")


def _volumes(config: GuestConfig, node: str) -> Iterator[Blocker]:
    volumes = [main_value(value, "volume") for _, value in config.matching(r"rootfs|mp\d+")]
    storages = node_files.storages()
    for name in sorted({volume.partition(":")[0] for volume in volumes if ":" in volume and volume[0] != "/"}):
        problem = _storage_problem(name, storages.get(name), node)
        if problem:
            yield Blocker(f"storage {name} {problem}", f"pvesm status --storage {name}")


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


def hook_blockers(config: GuestConfig, driver_version: str) -> Iterator[Blocker]:
    hook = config.nvidia_hook
    if not hook:
        return
    if not os.access(hook, os.X_OK):
        yield Blocker(f"the NVIDIA hook {hook} is missing or not executable", "reinstall lxc-pve")
    library = guest.nvml_library_version()
    if library and library != driver_version:
        yield Blocker(
            f"the NVIDIA hook would fail: the node's library is {library} and the loaded driver is {driver_version}",
            "reboot the node, so that it loads the installed driver",
        )
