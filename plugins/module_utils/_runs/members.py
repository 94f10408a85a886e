# SPDX-License-Identifier: GPL-3.0-or-later
"""A run's cgroup, and the boot of the container in which it lives. No user of the container can join the cgroup."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from typing import Any

from .._linux import procfs, syscalls
from .._model.processes import Process, ProcessTable
from .._model.runs import RunScope, members_of
from .._proxmox import node_files
from .._proxmox.tasks import REPLACEMENTS
from .._target.target import Target
from .record import Run

_ROOT = "/sys/fs/cgroup"
_ENDING_TASKS = ("vzshutdown", "vzreboot", "vzstop")


def make_cgroup(vmid: int | None, name: str, pid: int) -> str:
    """Make the run's cgroup with that process in it, and return its path. Return nothing if none can be made."""
    parent = f"/lxc/{vmid}/ns" if vmid else ""
    cgroup = f"{parent}/gpu-run.{name}"
    if not os.path.exists(f"{_ROOT}{parent}/cgroup.controllers"):
        return ""
    try:
        os.makedirs(_ROOT + cgroup, exist_ok=True)
        _write(cgroup, "cgroup.procs", str(pid))
    except OSError:
        remove_cgroup(cgroup)
        return ""
    return cgroup


def kill_cgroup(cgroup: str) -> None:
    """Kill whatever has been forked since our last look. Before Linux 5.14, this does nothing."""
    if cgroup and procfs.is_populated(cgroup):
        with contextlib.suppress(OSError):
            _write(cgroup, "cgroup.kill", "1")


def remove_cgroup(cgroup: str) -> None:
    """Remove the cgroup, unless it still has members."""
    if cgroup:
        with contextlib.suppress(OSError):
            os.rmdir(_ROOT + cgroup)


def _write(cgroup: str, name: str, value: str) -> None:
    with open(f"{_ROOT}{cgroup}/{name}", "wb", buffering=0) as file:
        file.write(value.encode())


def scope_of(run: Run, boot: Sequence[Any]) -> RunScope:
    """Return where the run's members are. A run of an earlier `boot` has no members, and only its secrets count."""
    attempt = run.attempt
    if attempt.boot != boot:
        return RunScope(run.name, secrets=run.recipe.secrets)
    return RunScope(
        run.name, attempt.cgroup, frozenset((pid, start) for pid, start in attempt.heads), run.recipe.secrets
    )


def is_alive(run: Run, boot: Sequence[Any]) -> bool:
    """Tell whether the run has a living member, without an observation."""
    attempt = run.attempt
    if attempt.boot != boot:
        return False
    if attempt.cgroup:
        return procfs.is_populated(attempt.cgroup)
    stats = {pid: stat for pid in procfs.numbered("/proc") if (stat := procfs.stat(pid)) and not stat.dead}
    table = ProcessTable(
        {pid: Process(pid, stat.ppid, stat.start, session=stat.session) for pid, stat in stats.items()}
    )
    return bool(members_of([scope_of(run, boot)], table))


def boot_of(target: Target) -> list[Any]:
    """Return what tells the boot to which the target is attached from every other; nothing if it is down."""
    init = procfs.stat(target.init) if target.init else None
    if init is None or init.dying:
        return []
    return [procfs.boot_id(), target.init, init.start]


def is_going_down(target: Target) -> bool:
    """Tell whether a shutdown is under way. Its SIGTERM must not pass for a person's."""
    init = procfs.stat(target.init) if target.init else None
    if init is None or init.dying or init.name.startswith("systemd-shutdow"):
        return True
    tasks = node_files.tasks(target.vmid) if target.vmid else []
    return any(task.kind in _ENDING_TASKS and node_files.is_running(task) for task in tasks)


def birth_of(target: Target) -> int:
    """Return when the container's root folder was made, or 0 if that cannot be read."""
    return syscalls.birth(f"/proc/{target.init}/root/.") if target.vmid and target.init else 0


def is_of_an_earlier_container(run: Run, target: Target) -> bool:
    """Tell whether the run's container has been destroyed, and its id given to the one that is there now."""
    if target.vmid is None or run.attempt.boot == boot_of(target):
        return False
    birth = birth_of(target)
    if birth and run.container_birth and birth != run.container_birth:
        return True
    return any(task.kind in REPLACEMENTS and task.started > run.created for task in node_files.tasks(target.vmid))


def oom_kills(vmid: int | None) -> int | None:
    """Return how many processes of the container the OOM killer has ended, where the node counts that."""
    counts = procfs.text(f"{_ROOT}/lxc/{vmid}/memory.events" if vmid else "/proc/vmstat")
    found = re.search(r"^oom_kill (\d+)$", counts, re.MULTILINE)
    return int(found[1]) if found else None
