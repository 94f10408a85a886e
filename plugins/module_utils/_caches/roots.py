# SPDX-License-Identifier: GPL-3.0-or-later
"""From places where a cache may be to the directories that exist. Runs inside the container's namespaces."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from .._linux import paths
from .._linux.mounts import MountTable, is_within
from .._target.files import accounts
from .places import GIVEN, KINDS, TEMPORARY, CachePlace

OWNER = -1  # as a place's uid: whoever owns the directory


@dataclass(frozen=True)
class Root:
    """The top directory of a cache that exists."""

    path: str  # with no link in it
    kinds: frozenset[str]
    uid: int = 0  # with whose rights it is walked
    dedicated: bool = False
    owner: int = 0
    identity: tuple[int, int] = (0, 0)  # device and inode
    empty: bool = False
    skipped: str = ""


def homes() -> list[tuple[int, str]]:
    return [(0, "/root"), *((uid, home) for uid, (_, home) in accounts().items() if home.startswith("/"))]


def locate(
    places: Iterable[CachePlace], mounts: MountTable
) -> tuple[list[CachePlace], dict[str, list[CachePlace]], list[CachePlace]]:
    """Those on local disks; by mount point, those that lead onto a mount that may hang; and those that do not exist."""
    local, absent = [], []
    remote: dict[str, list[CachePlace]] = {}
    ahead = list(places)
    while ahead:
        place = ahead.pop()
        try:
            trace = paths.trace(place.path, lambda step: mounts.mount_of(step).remote)
        except (OSError, ValueError):
            absent.append(place)
            continue
        if trace.complete and place.kind == TEMPORARY:
            ahead += _expanded([place])  # one of these may be a link or a mount itself
        elif trace.complete:
            local.append(place)
        else:
            remote.setdefault(mounts.mount_of(trace.path).point, []).append(place)
    return local, remote, absent


def find(places: Iterable[CachePlace], mounts: MountTable, *, network: bool) -> list[Root]:
    found = []
    for place in _expanded(places):
        root = Root(place.path, frozenset(KINDS if place.kind == GIVEN else [place.kind]), place.uid)
        if os.path.islink(place.path) and not place.chosen:  # anybody may plant a link in /tmp
            found.append(replace(root, skipped=f"it is a link to {os.readlink(place.path)}; name that in paths"))
        elif os.path.isdir(place.path):
            found.append(_examined(root, place, mounts, network=network))
    return found


def merged(roots: Iterable[Root], kinds: Collection[str]) -> list[Root]:
    """One root for each directory, and none for a part of another cache, which stands or goes with it."""
    by_path: dict[str, Root] = {}
    wanted = (replace(root, kinds=root.kinds & set(kinds)) for root in roots if root.kinds & set(kinds))
    # Of several who point to one directory, root's word counts, and then its owner's.
    for root in sorted(wanted, key=lambda each: (each.uid != 0, each.uid != each.owner)):
        known = by_path.setdefault(root.path, root)
        if root.uid == known.uid and not known.dedicated:
            by_path[root.path] = root if root.dedicated else replace(known, kinds=known.kinds | root.kinds)
    parts = [
        f"{root.path.rstrip('/')}/{name}"
        for root in by_path.values()
        for kind, name in (("inductor", "triton"), ("vllm", "torch_compile_cache"))
        if kind in root.kinds
    ]
    return [root for path, root in sorted(by_path.items()) if not any(is_within(path, part) for part in parts)]


def _expanded(places: Iterable[CachePlace]) -> Iterator[CachePlace]:
    for place in places:
        if place.kind != TEMPORARY:
            yield place
            continue
        with contextlib.suppress(OSError, ValueError), os.scandir(place.path) as entries:
            uid = place.uid or paths.trace(place.path).steered_by
            found = (entry.path for entry in entries if entry.name.startswith("torchinductor_"))
            yield from (CachePlace("inductor", path, uid=uid or OWNER) for path in found)


def _examined(root: Root, place: CachePlace, mounts: MountTable, *, network: bool) -> Root:
    try:
        trace = paths.trace(place.path)
        path, mount = trace.path, mounts.mount_of(trace.path)
        if mount.remote and not network:
            return replace(root, path=path, skipped=f"it is on a network file system ({mount.kind})")
        status = os.lstat(path)
        with os.scandir(path) as entries:
            empty = next(entries, None) is None
        # The driver's names are too plain to tell anywhere but in a directory that has nothing else.
        dedicated = place.dedicated or (place.kind == "cuda" and _only_driver_names(path))
    except OSError as error:
        return replace(root, skipped=error.strerror or str(error))
    uid = status.st_uid if place.uid == OWNER else place.uid or trace.steered_by
    return Root(path, root.kinds, uid, dedicated, status.st_uid, (status.st_dev, status.st_ino), empty)


def _only_driver_names(path: str) -> bool:
    return all(name == "index" or name in tuple("0123456789abcdef") for name in os.listdir(path))
