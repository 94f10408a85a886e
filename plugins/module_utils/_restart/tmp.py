# SPDX-License-Identifier: GPL-3.0-or-later
"""Keeping the files in a container's /tmp through a boot that would empty it.

A tmpfs is parked on the node. A plain folder is renamed, and mounted at its old place until the stop. Either way, the
old entries move into the new /tmp once the boot has emptied that. Between two file systems they are copied first. The
original stays whole until all of the copy is in place, so the work can begin again after any interruption.
"""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

from .._linux import procfs, syscalls
from .._linux.paths import open_directory
from .._target.container import Container
from .._target.files import small_file
from .._target.target import Target
from . import trees
from .parking import TMP, Parking

HIDEOUT = "/.cleanslate-gpu"  # for root alone, and on the file system of /tmp
WAITING = f"{HIDEOUT}/tmp"
_STAGING = ".cleanslate-gpu-copy-"  # begins the name of a folder in /tmp that has only copies
_OF_THE_OLD_BOOT = re.compile(
    rf"systemd-private-.*|snap-private-tmp|\.(X11|ICE|XIM|font|Test)-unix|{re.escape(_STAGING)}.*"
)
_CACHES = re.compile(
    r"torchinductor_.*|hsperfdata_.*|pymp-.*|node-compile-cache|__pycache__|cleanslate-gpu-\w+|ansible_.*"
)
_LOCK = re.compile(r".*[.-](lock|pid)")
_LARGEST_LOCK = 128
_RULE_FOLDERS = ("/usr/lib/tmpfiles.d", "/usr/local/lib/tmpfiles.d", "/etc/tmpfiles.d")  # a later folder's file wins
_EMPTYING_RULE = re.compile(r"^[ \t]*([DRr]\S*[ \t]+/tmp(/\*?)?\s|e!\S*[ \t]+/tmp/?\s)", re.MULTILINE)
_MOST_NAMES = 20
_DEEPEST_MERGE = 20
_MOVING_SECONDS = 3600
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class VolatileTmp(NamedTuple):
    """A /tmp that the next boot would empty."""

    in_memory: bool
    user_files: list[str]  # the first few; sockets, lock files and caches do not count
    obstacle: str = ""  # why it cannot be kept


def find_volatile(target: Target) -> VolatileTmp | None:
    """Return what a restart would lose of /tmp, or None if /tmp is empty or outlasts a restart."""
    mount = target.mounts().mount_of(TMP)
    systemd = target.runs_systemd
    in_memory = mount.point == TMP and mount.kind == "tmpfs" and mount.device not in target.outside_devices()

    def look() -> VolatileTmp | None:
        if os.path.islink(TMP) or not os.path.isdir(TMP) or not any(map(_is_carried, os.scandir(TMP))):
            return None
        by_script = not systemd and os.path.exists("/lib/init/bootclean.sh")
        if not (in_memory or by_script or (systemd and _has_emptying_rule())):
            return None
        obstacles = {
            "its boot does not say when it has emptied it": by_script,
            "it is a mount of its own": not in_memory and mount.point == TMP,
            "its file system cannot rename a folder": not in_memory and mount.kind == "overlay",
        }
        files = sorted(itertools.islice(_user_files(), _MOST_NAMES))
        return VolatileTmp(in_memory, files, next((why for why, holds in obstacles.items() if holds), ""))

    return target.call(look)


def hide(guest: Container) -> None:
    """Move the folder /tmp out of the boot's way. Until the stop, the container's processes find it where it was."""

    def move() -> None:
        os.makedirs(HIDEOUT, 0o700, exist_ok=True)
        if os.path.lexists(WAITING):  # from an earlier restart
            os.rename(WAITING, f"{WAITING}.{time.time_ns()}")
        os.mkdir(WAITING)
        shutil.copymode(TMP, WAITING)
        clone = syscalls.clone_mount(open_directory(TMP))
        syscalls.swap_paths(TMP, WAITING)
        syscalls.attach_mount(clone, open_directory(TMP))

    guest.call(move)


def is_hidden(guest: Container) -> bool:
    return syscalls.identify(f"/proc/{guest.init}/root{HIDEOUT}") is not None


def copy_back(guest: Container, parking: Parking) -> list[str]:
    """Copy a parked tmpfs into /tmp. Return the new paths of the boot's own files that were in the way."""
    if parking.used_bytes > procfs.available_memory():
        raise OSError("the node has too little free memory for a copy")
    return _copy_in(guest, parking.path, from_node=True)


def unhide(guest: Container) -> list[str]:
    """Move the hidden folders' entries into /tmp. Return the new paths of the files that were in the way."""
    renamed = []
    for folder in guest.call(_waiting_folders):
        renamed += _move_in(guest, folder) if _is_beside_tmp(guest, folder) else _copy_in(guest, folder)
        trees.remove(guest, folder)
    guest.call(lambda: os.rmdir(HIDEOUT))
    return renamed


def _has_emptying_rule() -> bool:
    files = {os.path.basename(path): path for folder in _RULE_FOLDERS for path in glob.glob(f"{folder}/*.conf")}
    return any(_EMPTYING_RULE.search(small_file(path, 1 << 16)) for path in files.values())


def _is_stale(name: str, status: os.stat_result) -> bool:
    """Tell whether a file is a socket, a pipe or a lock file. Those mean nothing once their process has gone."""
    if stat.S_ISREG(status.st_mode):
        return bool(_LOCK.fullmatch(name)) and status.st_size <= _LARGEST_LOCK
    return not (stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode))


def _is_carried(entry: os.DirEntry[str]) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return not (_OF_THE_OLD_BOOT.fullmatch(entry.name) or _is_stale(entry.name, entry.stat(follow_symlinks=False)))
    return False


def _user_files() -> Iterator[str]:
    folders = [TMP]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if not _is_carried(entry) or _CACHES.fullmatch(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    yield os.path.relpath(entry.path, TMP)


def _waiting_folders() -> list[str]:
    """Return the hidden folders, oldest first. If the container never stopped, its /tmp is first put as it was."""
    if os.path.lexists(WAITING) and os.path.samestat(os.lstat(WAITING), os.lstat(TMP)):
        syscalls.unmount(TMP)
        syscalls.swap_paths(TMP, WAITING)
    return [*sorted(glob.glob(f"{WAITING}.*")), *glob.glob(WAITING)]


def _is_beside_tmp(guest: Container, folder: str) -> bool:
    """Tell whether the folder is on the mount that has /tmp, so that its entries can be renamed."""
    mounts = guest.mounts()
    return mounts.mount_of(folder) == mounts.mount_of(TMP)


def _copy_in(guest: Container, source: str, *, from_node: bool = False) -> list[str]:
    """Copy a folder to where no user can reach it, and move the copy's entries into /tmp."""
    for abandoned in guest.call(_staging_folders):
        trees.remove(guest, abandoned)
    staging, copy = guest.call(_new_staging_folder)
    try:
        trees.copy(guest, source, copy, from_node=from_node)
        return _move_in(guest, copy)
    finally:
        trees.remove(guest, staging)


def _staging_folders() -> list[str]:
    candidates = ((path, os.lstat(path)) for path in glob.glob(f"{TMP}/{_STAGING}*"))
    return [path for path, status in candidates if stat.S_ISDIR(status.st_mode) and status.st_uid == 0]


def _new_staging_folder() -> tuple[str, str]:
    """Return a new private folder in /tmp, and a folder inside it. The inner folder gets the mode of what is copied."""
    os.close(open_directory(TMP))  # this raises if /tmp is a link
    staging = tempfile.mkdtemp(prefix=_STAGING, dir=TMP)
    return staging, tempfile.mkdtemp(dir=staging)


def _move_in(guest: Container, folder: str) -> list[str]:
    return guest.call(lambda: _merge(open_directory(folder), open_directory(TMP), TMP), _MOVING_SECONDS)


def _merge(source: int, target: int, path: str) -> list[str]:
    """Move the entries of the open folder `source` into `target`, whose path is `path`.

    Return the new paths of the files in `target` that were in the way.
    """
    renamed = []
    for entry in list(filter(_is_carried, os.scandir(source))):
        name = entry.name
        try:
            syscalls.rename_to_new(source, name, target, name)
        except FileExistsError:
            old = entry.stat(follow_symlinks=False)
            new = os.lstat(name, dir_fd=target)
            alike = stat.S_ISDIR(old.st_mode) and stat.S_ISDIR(new.st_mode) and old.st_uid == new.st_uid
            if alike and path.count("/") < _DEEPEST_MERGE:
                with _opened(name, source) as source_below, _opened(name, target) as target_below:
                    renamed += _merge(source_below, target_below, f"{path}/{name}")
            else:
                # The user's file gets its path back, and what the boot has made there steps aside.
                aside = f"{name[:200]}.since-restart-{time.time_ns()}"
                syscalls.rename_to_new(target, name, target, aside)
                syscalls.rename_to_new(source, name, target, name)
                renamed.append(f"{path}/{aside}")
    return renamed


@contextlib.contextmanager
def _opened(name: str, parent: int) -> Iterator[int]:
    directory = os.open(name, _DIRECTORY, dir_fd=parent)
    try:
        yield directory
    finally:
        os.close(directory)
