# SPDX-License-Identifier: GPL-3.0-or-later
"""From the places where a cache may be to the directories that exist. This runs inside the container's namespaces."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from .._linux import paths
from .._linux.mounts import MountTable, is_within
from .._target.files import accounts
from .places import GIVEN, KINDS, TEMPORARY, CachePlace

OWNER = -1  # as a place's uid, this stands for whoever owns the directory


@dataclass(frozen=True)
class Root:
    """The top directory of a cache that exists."""

    path: str  # with no link in it
    kinds: frozenset[str]
    uid: int = 0  # the user with whose rights the cache is walked
    dedicated: bool = False  # the directory is known to be only a cache, and no user's project folder
    owner: int = 0
    identity: tuple[int, int] = (0, 0)  # device and inode
    empty: bool = False
    skipped: str = ""  # why the cache is left alone, if it is


def homes() -> list[tuple[int, str]]:
    return [(0, "/root"), *((uid, home) for uid, (_name, home) in accounts().items() if home.startswith("/"))]


def locate(
    places: Iterable[CachePlace], mounts: MountTable
) -> tuple[list[CachePlace], dict[str, list[CachePlace]], list[CachePlace]]:
    """Sort the places by where they lead, without touching a mount that may hang.

    Return the places on local disks, the places on remote mounts by mount point, and the places that do not exist.
    """
    local = []
    absent = []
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
            ahead += _expanded([place])  # a cache in a temporary directory may be a link or a mount itself
        elif trace.complete:
            local.append(place)
        else:
            remote.setdefault(mounts.mount_of(trace.path).point, []).append(place)
    return local, remote, absent


def find(places: Iterable[CachePlace], mounts: MountTable, *, network: bool) -> list[Root]:
    """Return a root for each place that exists. Without `network`, a root on a remote mount is marked as skipped."""
    roots = []
    for place in _expanded(places):
        root = Root(place.path, frozenset(KINDS if place.kind == GIVEN else [place.kind]), place.uid)
        if os.path.islink(place.path) and not place.chosen:  # anybody may plant a link in /tmp
            roots.append(replace(root, skipped=f"it is a link to {os.readlink(place.path)}; name that in paths"))
        elif os.path.isdir(place.path):
            roots.append(_examined(root, place, mounts, network=network))
    return roots


def merged(roots: Iterable[Root], kinds: Collection[str]) -> list[Root]:
    """Return the roots of these kinds, one for each directory.

    A root that is a part of another cache is left out, because it stays or goes with that cache.
    """
    by_path: dict[str, Root] = {}
    wanted = (replace(root, kinds=root.kinds & set(kinds)) for root in roots if root.kinds & set(kinds))
    # If several users point to one directory, the word of uid 0 counts first, and then that of the directory's owner.
    for root in sorted(wanted, key=lambda root: (root.uid != 0, root.uid != root.owner)):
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
    """Yield the places, with each temporary directory replaced by the Inductor caches in it."""
    for place in places:
        if place.kind != TEMPORARY:
            yield place
            continue
        with contextlib.suppress(OSError, ValueError), os.scandir(place.path) as entries:
            uid = place.uid or paths.trace(place.path).steered_by
            caches = (entry.path for entry in entries if entry.name.startswith("torchinductor_"))
            yield from (CachePlace("inductor", path, uid=uid or OWNER) for path in caches)


def _examined(root: Root, place: CachePlace, mounts: MountTable, *, network: bool) -> Root:
    try:
        trace = paths.trace(place.path)
        path = trace.path
        mount = mounts.mount_of(trace.path)
        if mount.remote and not network:
            return replace(root, path=path, skipped=f"it is on a network file system ({mount.kind})")
        status = os.lstat(path)
        with os.scandir(path) as entries:
            empty = next(entries, None) is None
        # The names in the driver's cache are so plain that we trust them only in a directory that has nothing else.
        dedicated = place.dedicated or (place.kind == "cuda" and _only_driver_names(path))
    except OSError as error:
        return replace(root, skipped=error.strerror or str(error))
    uid = status.st_uid if place.uid == OWNER else place.uid or trace.steered_by
    return Root(path, root.kinds, uid, dedicated, status.st_uid, (status.st_dev, status.st_ino), empty)


def _only_driver_names(path: str) -> bool:
    return all(name == "index" or name in tuple("0123456789abcdef") for name in os.listdir(path))
