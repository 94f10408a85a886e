# SPDX-License-Identifier: GPL-3.0-or-later
"""The one list of the jobs that a reset has ended. The row and the history are both made from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from .._model.processes import Process
from .._model.row_types import JobRow


@dataclass
class _Entry:
    """One job on the list."""

    row: JobRow  # as the job was just before its first signal
    holders: Sequence[Process]  # the job has ended once these processes have
    survives: bool = False


class EndedJobs:
    """The jobs, leftovers and programs without a card that have had a signal or a restart, by their head's key."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, int], _Entry] = {}
        self._processes: set[tuple[int, int]] = set()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, head: Process, row: JobRow, holders: Sequence[Process], processes: Iterable[Process]) -> None:
        self._entries[head.key] = _Entry(row, holders)
        self._processes.update(process.key for process in processes)

    def has_any(self, processes: Iterable[Process]) -> bool:
        """Tell whether any of the processes belongs to a listed job, as that job's orphaned workers still do."""
        return any(process.key in self._processes for process in processes)

    def find_survivors(self, is_alive: Callable[[Process], bool]) -> None:
        for entry in self._entries.values():
            entry.survives = any(map(is_alive, entry.holders))

    def rows_with(self, others: Mapping[tuple[int, int], JobRow]) -> list[JobRow]:
        """Return the rows in `others` and the rows of the listed jobs, each job once and with the key `ended`."""
        rows: dict[tuple[int, int], JobRow] = {
            key: {**row, "ended": False, "ended_because": None} for key, row in others.items()
        }
        for key, entry in self._entries.items():
            rows[key] = {
                **rows.get(key, entry.row),
                "ended": not entry.survives,
                "ended_because": entry.row.get("ended_because"),
            }
        return list(rows.values())
