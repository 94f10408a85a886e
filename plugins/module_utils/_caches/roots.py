# SPDX-License-Identifier: GPL-3.0-or-later
"""From places where a cache may be to the directories that exist. Runs inside the container's namespaces."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from .._system import guest
from .._system.mounts import MountTable, is_within
from .places import GIVEN, TEMPORARY, Place


@dataclass(frozen=True)
class Root:
    path: str  # with no link in it
    kinds: frozenset[str]
    dedicated: bool = False
    owner: int = 0
    identity: tuple[int, int] = (0, 0)  # device and inode
    empty: bool = False
    skipped: str = ""


def homes() -> list[str]:
    found = {"/root", *(home for _, home in guest.accounts().values() if home.startswith("/"))}
    return sorted(found)


def find(places: Iterable[Place], kinds: Collection[str], mounts: MountTable, *, network: bool) -> list[Root]:
    found = []
    for place in _expanded(places):
        if place.kind == GIVEN or place.kind in kinds:
            root = Root(place.path, frozenset(kinds if place.kind == GIVEN else [place.kind]))
            if os.path.islink(place.path) and not place.chosen:  # anybody may plant a link in /tmp
                found.append(replace(root, skipped=f"it is a link to {os.readlink(place.path)}; name that in paths"))
            elif os.path.isdir(place.path):
                found.append(_examined(root, place, mounts, network=network))
    return found


def merged(roots: Iterable[Root]) -> list[Root]:
    """One root for each directory, and none for a part of another cache, which stands or goes with it."""
    by_path: dict[str, Root] = {}
    for root in roots:
        known = by_path.setdefault(root.path, root)
        if root.dedicated and not known.dedicated:
            by_path[root.path] = root
        elif not known.dedicated:
            by_path[root.path] = replace(known, kinds=known.kinds | root.kinds)
    parts = [
        f"{root.path.rstrip('/')}/{name}"
        for root in by_path.values()
        for kind, name in (("inductor", "triton"), ("vllm", "torch_compile_cache"))
        if kind in root.kinds
    ]
    return [root for path, root in sorted(by_path.items()) if not any(is_within(path, part) for part in parts)]


def _expanded(places: Iterable[Place]) -> Iterator[Place]:
    for place in places:
        if place.kind != TEMPORARY:
            yield place
            continue
        with contextlib.suppress(OSError, ValueError), os.scandir(place.path) as entries:
            yield from (Place("inductor", entry.path) for entry in entries if entry.name.startswith("torchinductor_"))


def _examined(root: Root, place: Place, mounts: MountTable, *, network: bool) -> Root:
    path = os.path.realpath(place.path)
    mount = mounts.mount_of(path)
    if mount.remote and not network:
        return replace(root, path=path, skipped=f"it is on a network file system ({mount.kind})")
    try:
        status = os.stat(path)
        with os.scandir(path) as entries:
            empty = next(entries, None) is None
        # The driver's names are too plain to tell anywhere but in a directory that has nothing else.
        dedicated = place.dedicated or (place.kind == "cuda" and _only_driver_names(path))
    except OSError as error:
        return replace(root, skipped=error.strerror or str(error))
    return Root(path, root.kinds, dedicated, status.st_uid, (status.st_dev, status.st_ino), empty)


def _only_driver_names(path: str) -> bool:
    return all(name == "index" or name in tuple("0123456789abcdef") for name in os.listdir(path))
