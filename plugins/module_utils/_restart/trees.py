# SPDX-License-Identifier: GPL-3.0-or-later
"""Copying and deleting a container's trees with the node's own cp and find.

Those programs run on the node, with the rights of the container's root. The container can change a tree meanwhile, so
they reach each tree only through a mount of its own, on which no link is followed and no device opens.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._linux import children, syscalls
from .._linux.paths import open_directory
from .._target.container import Container

_SECONDS = 3600


def copy(guest: Container, source: str, target: str, *, from_node: bool = False) -> None:
    """Copy a folder's entries into a folder of the container, with their owners, times, hard links and holes."""
    command = ["cp", "--archive", "{0}/.", "{1}/."]
    if from_node:
        _run(guest, command, [source], [target])
    else:
        _run(guest, command, [], [source, target])


def remove(guest: Container, folder: str) -> None:
    """Delete a folder of the container with all that is in it."""
    _run(guest, ["find", "{0}/.", "-mindepth", "1", "-delete"], [], [folder])
    guest.call(lambda: os.rmdir(folder))


def _run(guest: Container, command: Sequence[str], on_node: Sequence[str], in_guest: Sequence[str]) -> None:
    """Run a program of the node, with the folders in place of {0} and {1}. Raise OSError if it fails."""

    def run() -> children.CommandResult:
        mounts = list(map(_inert_mount, on_node))
        node = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        guest.enter(as_its_root=False)
        mounts += map(_inert_mount, in_guest)
        syscalls.setns(node, syscalls.CLONE_NEWNS)
        guest.become_its_root()
        paths = [f"/proc/self/fd/{mount}" for mount in mounts]
        argv = [word.format(*paths) for word in command]
        return children.run(argv, _SECONDS, pass_fds=mounts, preexec_fn=syscalls.die_with_parent)

    result = children.call_all([run], _SECONDS)[0]
    if result.status != 0:
        # The complaint ends with its cause, after a path that means nothing to the reader.
        raise OSError(f"{command[0]} failed: {result.output.strip().rpartition(': ')[2][:100]}")


def _inert_mount(folder: str) -> int:
    mount = syscalls.clone_mount(open_directory(folder))
    syscalls.make_inert(mount)
    return mount
