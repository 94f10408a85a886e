# SPDX-License-Identifier: GPL-3.0-or-later
"""The sign that a process has sent its cards work: checksums of the host memory that CUDA shares with the cards.

CUDA keeps the books of its channels in that memory, so each kernel, copy or graph changes it. NVIDIA documents none of
this.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Collection, Mapping, Sequence

from .._linux import procfs
from .._linux.reading import read_each
from .._model.cards import MIB
from .._model.processes import Process

Sign = Mapping[str, int]  # a checksum for each mapping, by its pid and address

_MEASURED_SERIES = "580"
# Never /dev/nvidiaN: those mappings are the card's own memory and registers.
_MAPPING = re.compile(rb"^(\w+)-(\w+) .w.*/dev/nvidiactl(?: \(deleted\))?$", re.MULTILINE)
_LARGEST_MAPPING = 2 * MIB  # larger mappings change while a rank only waits in NCCL
_MOST_MAPPINGS = 1024


def read(processes: Sequence[Process], with_context: Collection[int]) -> Sign | None:
    """Return the sign of these CUDA processes, or None if the sign of any of them cannot be read.

    `with_context` has the pids that must show the sign. A process that has only started CUDA has no channels yet.
    """
    by_pid = {process.pid: process for process in processes}
    checksums_by_pid, _unread = read_each(by_pid, lambda pid: _checksums(by_pid[pid]))
    sign: dict[str, int] = {}
    for pid in by_pid:
        checksums = checksums_by_pid.get(pid)
        if checksums is None or (pid in with_context and not checksums):
            return None
        sign.update(checksums)
    return sign


def is_measured(driver: str) -> bool:
    """Tell whether the sign is known to follow a job's work under this version of the driver."""
    return driver.partition(".")[0] == _MEASURED_SERIES


def shows_work(before: Sign | None, now: Sign | None) -> bool:
    """Tell whether a mapping's content has changed. A mapping that has come or gone says nothing about the driver."""
    if before is None or now is None:
        return False
    return any(before[mapping] != now[mapping] for mapping in before.keys() & now.keys())


def _checksums(process: Process) -> dict[str, int] | None:
    """Return the checksum of each small mapping, or None if they cannot all be read.

    A dead main thread shows nothing, so we read through a living thread.
    """
    maps = procfs.read(f"/proc/{process.thread}/maps")
    sizes = {int(start, 16): int(end, 16) - int(start, 16) for start, end in _MAPPING.findall(maps)}
    small = {start: size for start, size in sizes.items() if size <= _LARGEST_MAPPING}
    if not maps or len(small) > _MOST_MAPPINGS:
        return None
    checksums = {}
    try:
        with open(f"/proc/{process.thread}/mem", "rb", 0) as memory:
            for start, size in small.items():
                content = os.pread(memory.fileno(), size, start)
                if len(content) < size:
                    return None
                checksums[f"{process.pid}:{start:x}"] = zlib.crc32(content)
    except (OSError, OverflowError):
        return None
    return checksums
