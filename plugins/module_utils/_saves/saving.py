# SPDX-License-Identifier: GPL-3.0-or-later
"""Signs that a job is saving: to a file, through a mapping, or over the network."""

from __future__ import annotations

import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._linux import procfs, syscalls, traffic
from .._linux.reading import read_each
from .._model.cards import MIB
from .._model.processes import Process
from . import saves
from .saves import Content, OpenFile

QUIET_SECONDS = 5.0  # a save that writes nothing for this long has stopped
_BULK_BYTES = 1 << 16
_TAIL_BYTES = 4096
_FLOWING_SECONDS = 30
_SHARED_MAPPING = re.compile(
    rb"^\S+ rw.s \S+ \S+ \d+ +(?!/dev/(?!shm/)|/dev/shm/(?:torch_|nccl-|cuda\.|sem\.))/.*(?<!\(deleted\))$",
    re.MULTILINE,
)


def files_being_written(process: Process) -> list[OpenFile]:
    files = []
    for link, path in procfs.open_paths(process.thread):
        file = syscalls.identify(link)
        if not file or not stat.S_ISREG(file.mode) or path.endswith(" (deleted)"):
            continue
        info = procfs.fields(link.replace("/fd/", "/fdinfo/"))
        flags = int(info.get("flags", "0"), 8)
        descriptor = int(link.rpartition("/")[2])
        if flags & os.O_ACCMODE != os.O_RDONLY:
            position = int(info.get("pos", 0))
            appends = bool(flags & os.O_APPEND)
            files.append(OpenFile(descriptor, path, position, file.size, file.modified, appends))
    return files


class OpenSaves:
    """Follows the files that processes have open for writing, other than their logs."""

    def __init__(self) -> None:
        self._contents: dict[str, Content] = {}
        self._last: dict[str, OpenFile] = {}
        self._written: dict[str, float] = {}  # by path: when the file was last written in the way that a save is

    def content_of(self, process: Process, file: OpenFile) -> Content:
        """Return what kind of content the file has.

        The answer is remembered once the file is large enough to be sure.
        """
        if file.path in self._contents:
            return self._contents[file.path]

        def tail(_index: int) -> bytes:
            return procfs.open_file(process.thread, file.descriptor, _TAIL_BYTES, max(0, file.size - _TAIL_BYTES))

        content = saves.by_name(file)
        if content is None:
            tails, _unread = read_each([0], tail)  # in a helper thread, because the read may hang on a dead mount
            content = saves.by_tail(file, tails.get(0, b"\0"))
        if file.size >= _TAIL_BYTES:
            self._contents[file.path] = content
        return content

    def look(self, processes: Sequence[Process]) -> list[str]:
        """Return the paths of the files that would be incomplete if the processes ended now."""
        paths = set()
        for process in processes:
            for file in files_being_written(process):
                content = self.content_of(process, file)
                if content is Content.CHECKPOINT or (content is Content.TEXT and file.size):
                    paths.add(file.path)
                    self._follow(file, content)
        return sorted(paths)

    def is_under_way(self, path: str) -> bool:
        return time.time() - self._written.get(path, 0) < QUIET_SECONDS

    def _follow(self, file: OpenFile, content: Content) -> None:
        """Note the time if the file has been written as a save is: a checkpoint at all, and a text in bulk."""
        last = self._last.get(file.path, file)
        self._last[file.path] = file
        if content is Content.CHECKPOINT:
            moved = file.position > last.position or file.size != last.size
            self._written[file.path] = max(self._written.get(file.path, 0), time.time() if moved else file.modified)
        elif file.size - last.size >= _BULK_BYTES:
            self._written[file.path] = time.time()


class _Counters(NamedTuple):
    """The byte counts of one process, or how much they have grown."""

    written: int = 0  # bytes, to anything
    dirtied: int = 0  # bytes bound for a disk
    mapped: int = 0  # bytes of files in memory, while one is mapped for writing
    logged: int = 0  # bytes added to logs


class Saving:
    """Tells whether processes get on with a save, as opposed to writing a log as they did before the signal."""

    def __init__(self, processes: Sequence[Process], open_saves: OpenSaves) -> None:
        files = [(process, file) for process in processes for file in files_being_written(process)]
        self._logs = {file.path for process, file in files if _is_a_log(file, open_saves.content_of(process, file))}
        self._positions = {file.path: file.position for _process, file in files}
        self._last = {process.key: _counters(process) for process in processes}
        self._sent = traffic.by_socket(processes)
        self._recent: deque[tuple[float, _Counters]] = deque()

    def goes_on(self, processes: Sequence[Process]) -> bool:
        """Tell whether the processes have written more of a checkpoint since the last call."""
        positions = {file.path: file.position for process in processes for file in files_being_written(process)}
        moved = {path: position - self._positions.get(path, position) for path, position in positions.items()}
        self._positions = positions
        logged = sum(max(0, moved[path]) for path in self._logs & moved.keys())
        gained = self._gain(processes)._replace(logged=logged)
        lately = self._add_to_recent(gained)
        # A file that is opened and closed between two looks shows only in the counters.
        bulk = lately.written >= MIB or (lately.written - lately.logged >= _BULK_BYTES and lately.dirtied > 0)
        through_memory = gained.mapped > 0 or gained.dirtied - gained.written >= _BULK_BYTES
        to_a_file = any(step for path, step in moved.items() if path not in self._logs)
        return to_a_file or (bulk and gained.written > 0) or through_memory

    def _gain(self, processes: Sequence[Process]) -> _Counters:
        """Return how much the processes' counters have grown since the last call. An upload counts as written."""
        counters = {process.key: _counters(process) for process in processes}
        sent = traffic.by_socket(processes)
        gained = _total(_growth(self._last.get(key, now), now) for key, now in counters.items())
        uploaded = sum(totals.sent - self._sent.get(socket, traffic.NONE).sent for socket, totals in sent.items())
        self._last = counters
        self._sent = sent
        return gained._replace(written=gained.written + max(0, uploaded))

    def _add_to_recent(self, gained: _Counters) -> _Counters:
        """Record a gain, and return the sum of the gains of the last QUIET_SECONDS."""
        self._recent.append((time.monotonic(), gained))
        while self._recent[0][0] < time.monotonic() - QUIET_SECONDS:
            self._recent.popleft()
        return _total(gain for _time, gain in self._recent)


def _growth(before: _Counters, now: _Counters) -> _Counters:
    return _Counters(*(max(0, new - old) for new, old in zip(now, before)))


def _total(counters: Iterable[_Counters]) -> _Counters:
    return _Counters(*(sum(column) for column in zip(*counters)))


def _is_a_log(file: OpenFile, content: Content) -> bool:
    """Tell whether a file that is no checkpoint was being written before the signal, or is a standard stream."""
    flows = bool(file.position) and file.modified > time.time() - _FLOWING_SECONDS
    return content is not Content.CHECKPOINT and (flows or file.descriptor in (1, 2))


def _counters(process: Process) -> _Counters:
    io = procfs.fields(f"/proc/{process.pid}/io")
    mapped = 0
    if not process.unreadable and _SHARED_MAPPING.search(procfs.read(f"/proc/{process.thread}/maps")):
        status = procfs.fields(f"/proc/{process.thread}/status")
        mapped = sum(int(status.get(key, "0").split()[0]) << 10 for key in ("RssFile", "RssShmem"))
    return _Counters(int(io.get("wchar", 0)), int(io.get("write_bytes", 0)), mapped)
