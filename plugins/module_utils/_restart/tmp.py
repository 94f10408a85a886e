# SPDX-License-Identifier: GPL-3.0-or-later
"""Keeping the files in a container's /tmp through a boot that would empty it.

A tmpfs is parked on the node. A folder is renamed, and mounted at its old place until the stop. Either way, its entries
move into the new /tmp once the boot has emptied that.
"""

from __future__ import annotations

import contextlib
import errno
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

from .._linux import children, syscalls
from .._linux.paths import open_directory
from .._target.container import Container
from .._target.files import small_file
from .._target.target import Target
from .parking import TMP, Parking

HIDEOUT = "/.cleanslate-gpu"  # root's alone, and on the file system of /tmp
WAITING = f"{HIDEOUT}/tmp"
_OF_THE_OLD_BOOT = re.compile(r"systemd-private-.*|snap-private-tmp|\.(X11|ICE|XIM|font|Test)-unix")
_CACHES = re.compile(
    r"torchinductor_.*|hsperfdata_.*|pymp-.*|node-compile-cache|__pycache__|cleanslate-gpu-\w+|ansible_.*"
)
_LOCK = re.compile(r".*[.-](lock|pid)")
_LARGEST_LOCK = 128
_RULE_FOLDERS = ("/usr/lib/tmpfiles.d", "/usr/local/lib/tmpfiles.d", "/etc/tmpfiles.d")  # the later one wins
_EMPTYING_RULE = re.compile(r"^[ \t]*([DRr]\S*[ \t]+/tmp(/\*?)?\s|e!\S*[ \t]+/tmp/?\s)", re.MULTILINE)
_MOST_NAMES = 20
_MOVING_SECONDS = 3600
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Doomed(NamedTuple):
    """A /tmp that the next boot would empty."""

    in_memory: bool
    user_files: list[str]  # some of them; sockets, lock files and caches are none
    obstacle: str = ""  # why it cannot be kept


def doomed(target: Target) -> Doomed | None:
    """Return what a restart would lose, or None if /tmp is empty or outlasts it."""
    mount, systemd = target.mounts().mount_of(TMP), target.runs_systemd
    in_memory = mount.point == TMP and mount.kind == "tmpfs" and mount.device not in target.outside_devices()

    def look() -> Doomed | None:
        if os.path.islink(TMP) or not os.path.isdir(TMP) or not any(map(_is_carried, os.scandir(TMP))):
            return None
        by_script = not systemd and os.path.exists("/lib/init/bootclean.sh")
        if not (in_memory or by_script or (systemd and _has_emptying_rule())):
            return None
        obstacles = {
            "its boot does not say when it has emptied it": by_script,
            "it is a mount of its own": not in_memory and mount.point == TMP,
            "its file system cannot rename a folder": not in_memory and mount.kind == "overlay",
            f"{WAITING} is still there from an earlier restart": os.path.lexists(WAITING),
        }
        files = sorted(itertools.islice(_user_files(), _MOST_NAMES))
        return Doomed(in_memory, files, next((why for why, holds in obstacles.items() if holds), ""))

    return target.call(look)


def hide(guest: Container) -> None:
    """Put the folder out of the boot's way. Until the stop, the container's processes find it where it was."""

    def move() -> None:
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(HIDEOUT)
        os.mkdir(HIDEOUT, 0o700)
        os.mkdir(WAITING)
        shutil.copymode(TMP, WAITING)
        clone = syscalls.clone_mount(open_directory(TMP))
        syscalls.exchange(TMP, WAITING)
        syscalls.attach_mount(clone, open_directory(TMP))

    guest.call(move)


def is_hidden(guest: Container) -> bool:
    return syscalls.identify(f"/proc/{guest.init}/root{HIDEOUT}") is not None


def put_back(guest: Container, parking: Parking | None = None) -> list[str]:
    """Move all that waits into /tmp. Return the new paths of the boot's own files that were in the way."""

    def move() -> list[str]:
        parked = os.open(parking.path, _DIRECTORY) if parking else None
        guest.enter()
        renamed = [] if parked is None else _move_in(parked)
        return renamed + _unhide()

    renamed = children.call_all([move], _MOVING_SECONDS)[0]
    if parking:
        parking.vacate()
    return renamed


def _has_emptying_rule() -> bool:
    files = {os.path.basename(path): path for folder in _RULE_FOLDERS for path in glob.glob(f"{folder}/*.conf")}
    return any(_EMPTYING_RULE.search(small_file(path, 1 << 16)) for path in files.values())


def _is_stale(name: str, status: os.stat_result) -> bool:
    """Tell whether it is a socket, a pipe or a lock file, which mean nothing once their process has gone."""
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
            for entry in (each for each in entries if _is_carried(each) and not _CACHES.fullmatch(each.name)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    yield os.path.relpath(entry.path, TMP)


def _unhide() -> list[str]:
    if not os.path.lexists(HIDEOUT):
        return []
    renamed = []
    if os.path.lexists(WAITING):
        waiting = open_directory(WAITING)
        if os.path.samestat(os.fstat(waiting), os.lstat(TMP)):  # the container never stopped
            syscalls.unmount(TMP)
            syscalls.exchange(TMP, WAITING)
            waiting = open_directory(WAITING)
        renamed = _move_in(waiting)
        shutil.rmtree(WAITING)  # only what was not to be carried is left
    os.rmdir(HIDEOUT)
    return renamed


def _move_in(source: int) -> list[str]:
    """Move a folder's entries into /tmp. Nobody but root can reach the folder."""
    try:
        return _merge(source, open_directory(TMP), TMP)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    # The copy is made where no user can swap a name for a link.
    staging = tempfile.mkdtemp(prefix="before-restart-", dir=TMP)
    os.fchdir(source)
    _copy_across(".", staging, {})
    renamed = _merge(open_directory(staging), open_directory(TMP), TMP)
    shutil.rmtree(staging)
    return renamed


def _merge(source: int, target: int, path: str) -> list[str]:
    renamed = []
    for entry in list(filter(_is_carried, os.scandir(source))):
        name = entry.name
        try:
            syscalls.rename_to_new(source, name, target, name)
        except FileExistsError:
            old, new = entry.stat(follow_symlinks=False), os.lstat(name, dir_fd=target)
            if stat.S_ISDIR(old.st_mode) and stat.S_ISDIR(new.st_mode) and old.st_uid == new.st_uid:
                with _opened(name, source) as inner, _opened(name, target) as outer:
                    renamed += _merge(inner, outer, f"{path}/{name}")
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


def _copy_across(source: str, target: str, copies: dict[int, str]) -> None:
    """Move a tree to another file system, a file at a time, so that memory never has to hold it twice."""
    for entry in list(filter(_is_carried, os.scandir(source))):
        status, path = entry.stat(follow_symlinks=False), f"{target}/{entry.name}"
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(path)
            _copy_across(entry.path, path, copies)
        elif status.st_ino in copies:
            os.link(copies[status.st_ino], path, follow_symlinks=False)
        else:
            copies[status.st_ino] = shutil.copyfile(entry.path, path, follow_symlinks=False)
        os.lchown(path, status.st_uid, status.st_gid)
        shutil.copystat(entry.path, path, follow_symlinks=False)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        if not stat.S_ISDIR(status.st_mode):
            os.unlink(entry.path)
