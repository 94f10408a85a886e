# SPDX-License-Identifier: GPL-3.0-or-later
"""What a Proxmox node's own files tell. Each `pvesh` or `pct` run would cost over a second."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import stat
from typing import Any

from .._linux import procfs
from .._linux.state import is_flocked
from .._model.errors import Reason, Refusal
from .guest_config import GuestConfig
from .tasks import ProxmoxTask, Upid, exit_status_of, find_upid

_PVE = "/etc/pve"
_TASK_LOGS = "/var/log/pve/tasks"


def is_node() -> bool:
    return os.path.isdir(_PVE)


def _text(name: str) -> str:
    try:
        return procfs.read_or_raise(f"{_PVE}/{name}").decode(errors="replace")
    except OSError as error:
        raise Refusal(
            Reason.API_ERROR, f"cannot read {_PVE}/{name}: {error.strerror}", "systemctl status pve-cluster"
        ) from None


def _json(name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(_text(name)))
    except (ValueError, TypeError):
        raise Refusal(Reason.API_ERROR, f"{_PVE}/{name} is not valid JSON", "systemctl status pve-cluster") from None


def membership() -> tuple[str, str, dict[str, str]]:
    """Return the node's name, its cluster's name, and the address of each node of that cluster.

    The last two are empty for a node that is in no cluster.
    """
    members = _json(".members")
    peers = {name: peer.get("ip", "") for name, peer in members.get("nodelist", {}).items()}
    return members["nodename"], members.get("cluster", {}).get("name", ""), peers


def guests() -> dict[int, tuple[str, str]]:
    """Return the node and the type (`lxc` or `qemu`) of every guest in the cluster, by vmid."""
    return {int(vmid): (row["node"], row["type"]) for vmid, row in _json(".vmlist").get("ids", {}).items()}


def config(vmid: int, node: str = "") -> GuestConfig:
    name = f"nodes/{node}/lxc/{vmid}.conf" if node else f"lxc/{vmid}.conf"
    return GuestConfig.parse(_text(name)).with_includes(_included)


def _included(path: str) -> str:
    files = sorted(glob.glob(f"{glob.escape(path)}/*.conf")) or [path]
    return "\n".join(procfs.text(file) for file in files if os.path.isfile(file))


def has_quorum() -> bool:
    return bool(os.lstat(f"{_PVE}/local").st_mode & stat.S_IWUSR)


def may_be_under_ha(vmid: int) -> bool:
    return bool(re.search(rf"^ct: *{vmid}\s*$", procfs.text(f"{_PVE}/ha/resources.cfg"), re.MULTILINE))


def config_file_locked(vmid: int) -> bool:
    return is_flocked(f"/run/lock/lxc/pve-config-{vmid}.lock")


def storages() -> dict[str, dict[str, str]]:
    """Return the sections of storage.cfg by name, each with its `type`.

    The storage `local` exists even where the file does not list it.
    """
    sections = {"local": {"type": "dir", "path": "/var/lib/vz"}}
    section: dict[str, str] = {}
    for line in procfs.text(f"{_PVE}/storage.cfg").split("\n"):
        if header := re.fullmatch(r"(\w+): *(\S+)\s*", line):
            section = sections[header.group(2)] = {"type": header.group(1)}
        elif setting := re.fullmatch(r"\s+([\w-]+)\s*(.*?)\s*", line):
            section[setting.group(1)] = setting.group(2) or "1"
    return sections


def tasks(vmid: int) -> list[Upid]:
    upids = []
    for digit in "0123456789ABCDEF":
        with contextlib.suppress(OSError):
            upids += [find_upid(name) for name in os.listdir(f"{_TASK_LOGS}/{digit}") if f":{vmid}:" in name]
    return sorted(upid for upid in upids if upid and upid.subject == str(vmid))


def is_running(upid: Upid) -> bool:
    return procfs.is_running(upid.pid, upid.process_start)


def task(upid: Upid) -> ProxmoxTask:
    # We ask this before we read the log, or the worker could end between the two reads.
    running = is_running(upid)
    log = procfs.read(f"{_TASK_LOGS}/{upid.started % 16:X}/{upid}").decode(errors="replace").splitlines()
    return ProxmoxTask(upid, exit_status_of(log) or (None if running else "unexpected status"), tuple(log))
