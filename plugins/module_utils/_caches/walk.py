# SPDX-License-Identifier: GPL-3.0-or-later
"""Walking one cache by its shape: by descriptor, never through a link, never onto another mount.

Only directories that the shape names are entered, so a user's tree costs nothing and its depth cannot matter.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import stat
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from .._linux import paths
from . import damage
from .roots import Root
from .shapes import Shape, shape_of, writer_pid

MAX_NAMED = 20
DEAD_LOCK = "was left by a killed build"
_MAX_UNIT_ENTRIES = 10_000
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@dataclass
class Tally:
    """What a walk has found or removed."""

    entries: int = 0
    bytes: int = 0
    left: list[tuple[str, str]] = field(default_factory=list)  # the path and the reason of the first few files left
    left_count: int = 0
    damaged: list[str] = field(default_factory=list)
    damaged_builds: set[str] = field(default_factory=set)
    dead_builds: set[str] = field(default_factory=set)  # the damaged builds that have left their lock
    damaged_otherwise: bool = False  # something outside a build is damaged
    writer: int | None = None  # the pid, in the container, of a process that is writing an entry

    @classmethod
    def sum(cls, parts: Collection[Tally]) -> Tally:
        return cls(
            entries=sum(part.entries for part in parts),
            bytes=sum(part.bytes for part in parts),
            left=[entry for part in parts for entry in part.left][:MAX_NAMED],
            left_count=sum(part.left_count for part in parts),
        )

    def leave(self, path: str, why: str) -> None:
        self.left_count += 1
        if len(self.left) < MAX_NAMED:
            self.left.append((path, why))


class Walk:
    """A walk through one cache. Subclasses say what happens to each file that is recognised."""

    def __init__(self, root: Root, fdinfo: int) -> None:
        """Prepare the walk.

        `fdinfo` is a descriptor of /proc/self/fdinfo, opened before entering the container, where that path no longer
        resolves.
        """
        self.tally = Tally()
        self._root = root
        self._fdinfo = fdinfo
        self._mount = b""

    def run(self) -> Tally:
        with _closing(paths.open_directory(self._root.path)) as top:
            status = os.fstat(top)
            if (status.st_dev, status.st_ino) != self._root.identity:
                raise OSError("it was replaced while we looked")
            self._mount = self._mount_of(top)
            self._directory(top, "", shape_of(self._root.kinds, dedicated=self._root.dedicated))
        return self.tally

    def file(self, directory: int, path: str, name: str, shape: Shape) -> None:
        """Deal with a file that the shape recognises. `path` is that of its open `directory`, from the root."""
        raise NotImplementedError

    def enters(self, directory: int, path: str, name: str, shape: Shape) -> bool:  # noqa: ARG002
        """Tell whether to walk a subdirectory that a shape fits."""
        return True

    def takes(self, top_name: str) -> bool:  # noqa: ARG002
        """Tell whether this walk covers the named entry of the root."""
        return True

    def emptied(self, parent: int, name: str) -> None:
        """Deal with a directory after its walk, if something in it was recognised."""

    def _directory(self, directory: int, path: str, shape: Shape) -> None:
        recognised = re.compile(shape.files).fullmatch
        prefix = path[-3:-1] if shape.sharded else ""
        with os.scandir(directory) as entries:
            for entry in entries:
                name = entry.name
                try:
                    if not path and not self.takes(name):
                        continue
                    if entry.is_file(follow_symlinks=False) and recognised(prefix + name):
                        self.file(directory, path, name, shape)
                    elif entry.is_symlink():
                        self.tally.leave(path + name, "a link")
                    elif not (entry.is_dir(follow_symlinks=False) and self._below(directory, path, name, shape)):
                        self.tally.leave(path + name, _unknown(name))
                except FileNotFoundError:
                    continue
                except OSError as error:
                    self.tally.leave(path + name, error.strerror or str(error))

    def _below(self, parent: int, path: str, name: str, outer: Shape) -> bool:
        """Walk a subdirectory, and tell whether any shape fits it."""
        candidates = outer.below(name)
        if not candidates:
            return False
        with _opened(name, _DIRECTORY, parent) as directory:
            if self._mount_of(directory) != self._mount:
                raise OSError("another mount")
            # A proof is the stronger evidence, so those shapes are tried first.
            ranked = sorted(candidates, key=lambda candidate: candidate.proof is None)
            shape = next((candidate for candidate in ranked if _proven(directory, name, candidate)), None)
            if shape and self.enters(directory, path, name, shape):
                before = self.tally.entries
                self._directory(directory, f"{path}{name}/", shape)
                if self.tally.entries > before or shape.scratch:
                    self.emptied(parent, name)
        return shape is not None

    def _mount_of(self, descriptor: int) -> bytes:
        """Return the id of a descriptor's mount.

        A bind mount has its parent's device number, so only the id tells it.
        """
        with _opened(str(descriptor), os.O_RDONLY, self._fdinfo) as info:
            return os.read(info, 4096).partition(b"mnt_id:")[2].partition(b"\n")[0]


class Inspection(Walk):
    """A walk that changes nothing.

    It counts the entries, and looks for a write in progress and, if asked, for damage.
    """

    def __init__(
        self, root: Root, fdinfo: int, started: Mapping[int, float], held: Collection[str], *, for_damage: bool
    ) -> None:
        """Prepare the inspection.

        `held` has the paths below the root that a process has open. Those files may be half written, and are not
        damaged.
        """
        super().__init__(root, fdinfo)
        self._held = held
        self._started = started  # when each of the container's pids began
        self._for_damage = for_damage

    def file(self, directory: int, path: str, name: str, shape: Shape) -> None:
        self.tally.entries += 1
        if name[0] == ".":
            self._look_for_writer(name, os.lstat(name, dir_fd=directory))
        elif self._for_damage and path + name not in self._held and not re.search(r"(^|/)tmp\.", path):
            self._look_for_damage(directory, path, name, shape)

    def _look_for_damage(self, directory: int, path: str, name: str, shape: Shape) -> None:
        # Torch's lock of a build: with no builder alive, the next load would wait for it for ever.
        is_lock = shape.build and name == "lock"
        is_dead_lock = is_lock and damage.is_dead_lock(os.lstat(name, dir_fd=directory).st_mode, _names(directory))
        problem = DEAD_LOCK if is_dead_lock else _damage(directory, name)
        if name.startswith("__grp__"):
            problem = problem or damage.missing_binary(name, _names(directory))
        if not problem:
            return
        if is_dead_lock:
            self.tally.dead_builds.add(path.rstrip("/"))
        if len(self.tally.damaged) < MAX_NAMED:
            self.tally.damaged.append(f"{path}{name} {problem}")
        if shape.build:
            self.tally.damaged_builds.add(path.rstrip("/"))
        else:
            self.tally.damaged_otherwise = True

    def enters(self, directory: int, path: str, name: str, shape: Shape) -> bool:  # noqa: ARG002
        if name.startswith("tmp."):
            self._look_for_writer(name, os.fstat(directory))
        return True

    def _look_for_writer(self, name: str, status: os.stat_result) -> None:
        pid = writer_pid(name)
        # Pids start again with each boot: a process younger than the file did not write it.
        if pid and pid in self._started and self._started[pid] <= status.st_mtime + 1:
            self.tally.writer = pid


class Removal(Walk):
    """A walk that deletes the files that it recognises."""

    def __init__(
        self, root: Root, fdinfo: int, *, pretend: bool, share: tuple[int, int], builds: Collection[str] | None
    ) -> None:
        """Prepare the removal.

        `share` is (k, n): this is the k-th of n walks that divide the root. If `builds` is given, the walk enters only
        those directories.
        """
        super().__init__(root, fdinfo)
        self._pretend = pretend
        self._share = share
        self._builds = builds

    def takes(self, top_name: str) -> bool:
        return zlib.crc32(os.fsencode(top_name)) % self._share[1] == self._share[0]

    def enters(self, directory: int, path: str, name: str, shape: Shape) -> bool:  # noqa: ARG002
        return self._builds is None or any(f"{build}/".startswith(f"{path}{name}/") for build in self._builds)

    def file(self, directory: int, path: str, name: str, shape: Shape) -> None:  # noqa: ARG002
        size = os.lstat(name, dir_fd=directory).st_size
        if not self._pretend:
            os.unlink(name, dir_fd=directory)
        elif not os.access(".", os.W_OK, dir_fd=directory):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        self.tally.entries += 1
        self.tally.bytes += size

    def emptied(self, parent: int, name: str) -> None:
        if not self._pretend:
            with contextlib.suppress(OSError):  # the directory still has something of the user's
                os.rmdir(name, dir_fd=parent)


class LockRemoval(Removal):
    """A removal for a kind of cache that is not purged. It deletes only the locks that would hang the next run."""

    def file(self, directory: int, path: str, name: str, shape: Shape) -> None:
        if shape.build and name == "lock":
            super().file(directory, path, name, shape)


def _opened(name: str, flags: int, directory: int) -> contextlib.AbstractContextManager[int]:
    return _closing(os.open(name, flags, dir_fd=directory))


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _names(directory: int) -> list[str]:
    """Return the names in a directory. We open it anew, as listing would rewind the descriptor that is being walked."""
    with _opened(".", _DIRECTORY, directory) as reopened, os.scandir(reopened) as entries:
        return [entry.name for entry in itertools.islice(entries, _MAX_UNIT_ENTRIES)]


def _proven(directory: int, name: str, shape: Shape) -> bool:
    if shape.proof is None:
        return True

    def read(file_name: str) -> bytes:
        with contextlib.suppress(FileNotFoundError), _opened(file_name, _FILE, directory) as file:
            return os.read(file, 1 << 16) if stat.S_ISREG(os.fstat(file).st_mode) else b""
        return b""

    names = _names(directory)
    return len(names) < _MAX_UNIT_ENTRIES and shape.proof(name, names, read)


def _damage(directory: int, name: str) -> str:
    if not damage.is_checked(name):
        return ""
    with _opened(name, _FILE, directory) as file:
        status = os.fstat(file)
        return damage.damage_in(name, file, status.st_size) if stat.S_ISREG(status.st_mode) else ""


def _unknown(name: str) -> str:
    return "AOTInductor output" if re.fullmatch("c[a-z2-7]{51}", name) else "not a cache entry"
