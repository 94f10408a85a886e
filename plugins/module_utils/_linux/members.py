# SPDX-License-Identifier: GPL-3.0-or-later
"""Which processes a container has."""

from __future__ import annotations

import os
from collections.abc import Iterable

from . import procfs


def members(vmid: int | None) -> list[int]:
    return [pid for pid in procfs.numbered("/proc") if procfs.cgroup(pid)[0] == vmid]


def find_init(pids: Iterable[int]) -> int | None:
    """Among a container's processes, pid 1 of its namespace. Nested namespaces have one too, deeper down."""
    depth = len(procfs.namespace_pids(os.getpid())) + 1
    for pid in pids:
        inner = procfs.namespace_pids(pid)
        if len(inner) == depth and inner[-1] == 1 and next(procfs.threads(pid), None):
            return pid
    return None
