# SPDX-License-Identifier: GPL-3.0-or-later
"""Reading files of /proc that may hang."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from . import procfs

T = TypeVar("T")
_STALL_SECONDS = 1.0


def read_each(pids: Iterable[int], read: Callable[[int], T]) -> tuple[dict[int, T], set[int]]:
    """Call `read` for each pid. Return the results by pid, and the pids for which the call hung.

    Reading a process's maps, command line or environment takes its memory lock, which a thread that is
    stuck on a dead mount can hold for ever. So a helper thread reads, and is abandoned when it stalls.
    """
    queue = iter(list(pids))
    results: dict[int, T] = {}
    hung: set[int] = set()
    errors: list[Exception] = []
    being_read = [0]

    def work() -> None:
        try:
            for pid in queue:
                being_read[0] = pid
                result = read(pid)
                if pid in hung:
                    return
                results[pid] = result
        except Exception as error:
            errors.append(error)

    while True:
        helper = threading.Thread(target=work, daemon=True)
        helper.start()
        if _finishes(helper):
            break
        hung.add(being_read[0])
    if errors:
        raise errors[0]
    return results, hung


def _finishes(helper: threading.Thread) -> bool:
    """Wait for the helper thread for as long as it runs or uses CPU time, and tell whether it has finished."""
    spent = -1.0
    while True:
        helper.join(_STALL_SECONDS)
        tid = helper.native_id or 0
        thread = procfs.stat(tid)
        if not helper.is_alive():
            return True
        if thread is None:
            continue
        spent_before = spent
        spent = procfs.cpu_seconds(tid, tid, thread)
        if thread.state != "R" and spent == spent_before:
            return False
