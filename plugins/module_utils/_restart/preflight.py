# SPDX-License-Identifier: GPL-3.0-or-later
"""What would keep a container from starting again, found before it is stopped."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._linux import paths, procfs, syscalls
from .._linux.children import SEARCH_PATH
from .._linux.mounts import MountTable
from .._model.advice import Advice, extra_vars
from .._model.errors import KEEP_DEVICES, Reason, Refusal
from .._model.text import listing
from .._nvidia.devices import library_versions
from .._proxmox import node_files
from .._proxmox.guest_config import GuestConfig, main_value
from .._proxmox.tasks import CONSOLES, Upid
from .volumes import volume_problems

_START_HOOKS = "pre-start|pre-mount|mount|autodev|start-host"
NO_QUORUM = "the cluster has no quorum"


class Blocker(NamedTuple):
    """One thing that stands against a restart."""

    cause: str
    cure: Advice


def refusal(blockers: Sequence[Blocker]) -> Refusal:
    return Refusal(
        Reason.RESTART_UNSAFE,
        f"a restart is needed, but {blockers[0].cause}",
        blockers[0].cure,
        [f"also, {blocker.cause}" for blocker in blockers[1:]],
    )


def pending_blockers(vmid: int, changes: Sequence[str]) -> list[Blocker]:
    cure: Advice = [
        f"apply or revert them (pct pending {vmid}), or allow it with ",
        extra_vars(gpu_reset_allow_pending="true"),
    ]
    return [Blocker(f"the start would commit pending changes: {listing(changes, 20)}", cure)] if changes else []


def ha_blockers(ha_state: str | None) -> list[Blocker]:
    settled = ha_state in (None, "started")
    return [] if settled else [Blocker(f"its HA state is {ha_state}, not started", "ha-manager status")]


def busy_blockers(vmid: int, lock: str, running_tasks: Sequence[Upid]) -> list[Blocker]:
    """Return the obstacles that pass by themselves, and so are worth waiting for."""
    blockers = []
    if lock:
        blockers.append(Blocker(f"the container is locked ({lock})", f"wait; if nothing is at work: pct unlock {vmid}"))
    blockers += [
        Blocker(f"task {upid} is running", "run again when it has ended")
        for upid in running_tasks
        if upid.kind not in CONSOLES
    ]
    return blockers


def passing_blockers(vmid: int) -> list[Blocker]:
    """Return the obstacles that pass by themselves, as the node's own files show them."""
    running = [upid for upid in node_files.tasks(vmid) if node_files.is_running(upid)]
    blockers = busy_blockers(vmid, node_files.config(vmid).get("lock"), running)
    if not blockers and node_files.config_file_locked(vmid):
        blockers.append(Blocker("another operation holds the lock on its config file", "run again when it has ended"))
    return blockers


def start_blockers(
    vmid: int, config: GuestConfig, node: str, driver_version: str, *, allow_pending: bool, running: bool
) -> list[Blocker]:
    """Return all that would make the container's next start fail, or commit changes that nobody has allowed."""
    blockers = [] if node_files.has_quorum() else [Blocker(NO_QUORUM, "pvecm status")]
    if allow_pending:
        running = running and not config.pending  # a pending volume need not be active yet
        config = config.with_pending()
    blockers += pending_blockers(vmid, config.pending)
    for check in (_devices, _binds, _bridges, _hook_script, _raw_hooks, _raw_files):
        blockers += check(config)
    return [
        *blockers,
        *(Blocker(*problem) for problem in volume_problems(config, node, running=running)),
        *hook_blockers(config, driver_version),
    ]


def _devices(config: GuestConfig) -> Iterator[Blocker]:
    for path, line in config.passed_devices.items():
        file = syscalls.identify(path)
        if not file or not (stat.S_ISCHR(file.mode) or stat.S_ISBLK(file.mode)):
            problem = "is not a device" if file else "does not exist"
            yield Blocker(
                f"{path} {problem} on the node (`{line}`)",
                f"restore it; for NVIDIA: `nvidia-modprobe -c0 -u`, and {KEEP_DEVICES}",
            )


def _binds(config: GuestConfig) -> Iterator[Blocker]:
    required = [(source, line) for source, optional, line in config.bind_mounts if not optional]
    required += [(main_value(value, "volume"), f"{key}: {value}") for key, value in config.matching(r"mp\d+")]
    for source, line in required:
        if source.startswith("/") and not syscalls.identify(source):
            yield Blocker(f"{source} does not exist on the node (`{line}`)", "restore it, or remove that line")
        elif source.startswith("/") and line.startswith("mp") and not source.startswith("/dev/"):
            mounts = MountTable.of("self")
            trace = paths.trace(source, lambda step: mounts.mount_of(step).remote)  # noqa: B023
            if any(stat.S_ISLNK(status.st_mode) for _path, status in trace.visited):
                cause = f"{source} leads through a link, which Proxmox refuses to mount (`{line}`)"
                yield Blocker(cause, f"write {trace.path} in that line")


def _bridges(config: GuestConfig) -> Iterator[Blocker]:
    for key, value in config.matching(r"net\d+"):
        bridge = re.search(r"(?:^|,)bridge=([\w.-]+)", value)
        mtu = re.search(r"(?:^|,)mtu=([0-9]{1,9})", value)
        most = procfs.text(f"/sys/class/net/{bridge[1]}/mtu").strip() if bridge else ""
        if bridge and not most:
            yield Blocker(f"bridge {bridge[1]} of {key} does not exist", "ifreload -a")
        elif bridge and mtu and int(mtu[1]) > int(most):
            yield Blocker(
                f"{key} has mtu={mtu[1]}, above the {most} of bridge {bridge[1]}", "lower it, or raise the bridge's"
            )


def _raw_hooks(config: GuestConfig) -> Iterator[Blocker]:
    for program, line in config.hooks(_START_HOOKS):
        is_shell_text = re.search(r"[$`(=]", program)  # we cannot tell which program that would run
        if not is_shell_text and not _can_be_run(program):
            yield Blocker(
                f"the hook {program} is missing or cannot be run (`{line}`)", "restore it, or remove that line"
            )


def _can_be_run(program: str) -> bool:
    """Tell whether the node has the program, and the interpreter that its first line names."""
    path = shutil.which(program, path=SEARCH_PATH)
    if not path:
        return False
    interpreter = re.match(rb"#! *(/\S+)", procfs.read(path, 256))
    return not interpreter or os.access(interpreter[1], os.X_OK)


def _raw_files(config: GuestConfig) -> Iterator[Blocker]:
    for key, path in config.matching(r"lxc\.(include|seccomp\.profile|mount\.fstab)"):
        if path and not syscalls.identify(path):
            yield Blocker(f"{path} does not exist on the node (`{key}: {path}`)", "restore it, or remove that line")
    if not config.get("rootfs"):
        yield Blocker("its config has no rootfs", "restore that line")


def _hook_script(config: GuestConfig) -> Iterator[Blocker]:
    volume = config.get("hookscript")
    if volume:
        name, _colon, relative = volume.partition(":")
        storage = node_files.storages().get(name, {})
        moved = re.search(r"(?:^|,)snippets=([^,]+)", storage.get("content-dirs", ""))
        relative = relative.replace("snippets", moved.group(1), 1) if moved else relative
        file = syscalls.identify(f"{storage.get('path', f'/mnt/pve/{name}')}/{relative}")
        if not file or not file.mode & stat.S_IXUSR:
            yield Blocker(f"the hook script {volume} is missing or not executable", f"ls -l $(pvesm path {volume})")


def hook_blockers(config: GuestConfig, driver_version: str) -> Iterator[Blocker]:
    if not config.nvidia_hook:
        return
    library = library_versions().get("libnvidia-ml")
    if library and library != driver_version:
        yield Blocker(
            f"the NVIDIA hook would fail: the node's library is {library} and the loaded driver is {driver_version}",
            "reboot the node, so that it loads the installed driver",
        )


def discard_advice(point: str) -> Advice:
    """Return the advice to go on without the files in `point`, which is /dev/shm or /tmp."""
    return ["save its files, then run again with ", extra_vars(**{f"gpu_reset_{point.rpartition('/')[2]}": "discard"})]
