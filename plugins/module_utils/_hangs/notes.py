# SPDX-License-Identifier: GPL-3.0-or-later
"""The notes that each look leaves for the next: one file for each job, under /run and for root alone."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from .._linux import procfs, state
from .._linux.clock import Deadline
from .._model.errors import Refusal
from .._model.jobs import Job
from .unused import CardTotals, MainThread, Note, Totals, advanced

FORMAT = 1
_LOCK_SECONDS = 5


@contextlib.contextmanager
def locked() -> Iterator[bool]:
    """Yield whether notes may be written. They may not if we are not root, or another look keeps the lock."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(state.locked("looks", Deadline(_LOCK_SECONDS), "another look", lambda _: None))
        except (OSError, Refusal):
            yield False
        else:
            yield True


def load(job: Job) -> Note | None:
    """Return None for one that is missing, damaged, from another boot, or for other processes."""
    try:
        stored = json.loads(procfs.read(_path(job)))
        if {key: stored[key] for key in _heading(job)} != _heading(job):
            return None
        totals = Totals(**stored["totals"])
        mains, cards = [MainThread(*each) for each in totals.mains], [CardTotals(*each) for each in totals.cards]
        note = Note(totals._replace(mains=mains, cards=cards), stored["unused"], stored["stalled"])
        advanced(note, note.totals._replace(at=totals.at + 1))  # raises if a value is of the wrong type
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    return note


def save(job: Job, note: Note) -> None:
    times = {"unused": note.unused_seconds, "stalled": note.stalled_seconds}
    with contextlib.suppress(OSError):  # a full /run only costs the proof
        state.write_json(_path(job), {**_heading(job), **times, "totals": note.totals._asdict()}, synced=False)


def drop_those_of_ended_jobs() -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(_directory()):
            if key := re.match(r"(\d+)-(\d+)\.", name):
                process = procfs.stat(int(key[1]))
                if process is None or process.start != int(key[2]):
                    os.unlink(f"{_directory()}/{name}")


def _heading(job: Job) -> dict[str, Any]:
    return {"format": FORMAT, "boot_id": procfs.boot_id(), "owners": sorted(map(list, job.key))}


def _directory() -> str:
    return f"{state.RUN_DIRECTORY}/looks"


def _path(job: Job) -> str:
    pid, start = min(job.key)
    return f"{_directory()}/{pid}-{start}.json"
