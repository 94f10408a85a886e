# SPDX-License-Identifier: GPL-3.0-or-later
"""Which processes a container has."""

from __future__ import annotations

import os
from collections.abc import Iterable

from . import procfs


def container_pids(vmid: int | None) -> list[int]:
    """Return the pids of a container's processes, or with `vmid` None those that are in no container."""
    return [pid for pid in procfs.numbered("/proc") if procfs.cgroup(pid)[0] == vmid]


def find_init(pids: Iterable[int]) -> int | None:
    """Return the container's init among `pids`: the living process that is pid 1 of the namespace just below ours.

    A nested namespace, such as a Docker container's, has a pid 1 too, but deeper down.
    """
    depth = len(procfs.namespace_pids(os.getpid())) + 1
    for pid in pids:
        namespace_pids = procfs.namespace_pids(pid)
        if len(namespace_pids) == depth and namespace_pids[-1] == 1 and next(procfs.threads(pid), None):
            return pid
    return None
