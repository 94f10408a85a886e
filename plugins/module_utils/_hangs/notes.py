# SPDX-License-Identifier: GPL-3.0-or-later
"""What each look leaves for the next, for root alone: a note for each job, and the driver whose sign has changed."""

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
from .unused import MainThread, Note, Totals, advanced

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
    """Return the job's note, or None if it is missing, damaged, of another format or boot, or for other processes."""
    stored = _read(_path(job), _heading(job))
    try:
        totals = Totals(**stored["totals"])
        note = Note(totals._replace(mains=[MainThread(*main) for main in totals.mains]), **stored["times"])
        advanced(note, note.totals._replace(at=totals.at + 1), trusts_sign=True)  # raises on a value of a wrong type
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    return note


def save(job: Job, note: Note) -> None:
    times = note._asdict()
    totals = times.pop("totals")._asdict()
    _write(_path(job), {**_heading(job), "times": times, "totals": totals})


def has_seen_the_sign_change(driver: str) -> bool:
    return bool(_read(f"{state.STATE_DIRECTORY}/driver.json", {"format": 1, "sign_changes_under": driver}))


def remember_that_the_sign_changes(driver: str) -> None:
    _write(f"{state.STATE_DIRECTORY}/driver.json", {"format": 1, "sign_changes_under": driver})


def drop_those_of_ended_jobs() -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(f"{state.RUN_DIRECTORY}/looks"):
            if key := re.match(r"(\d+)-(\d+)\.", name):
                process = procfs.stat(int(key[1]))
                if process is None or process.start != int(key[2]):
                    os.unlink(f"{state.RUN_DIRECTORY}/looks/{name}")


def _read(path: str, heading: dict[str, Any]) -> dict[str, Any]:
    """Return the file's content if it has this heading, and else nothing."""
    with contextlib.suppress(ValueError, AttributeError):
        stored: dict[str, Any] = json.loads(procfs.read(path))
        if heading.items() <= stored.items():
            return stored
    return {}


def _write(path: str, content: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # a full disk only costs the proof
        state.write_json(path, content, synced=False)


def _heading(job: Job) -> dict[str, Any]:
    return {"format": 2, "boot_id": procfs.boot_id(), "owners": sorted(map(list, job.key))}


def _path(job: Job) -> str:
    pid, start = min(job.key)
    return f"{state.RUN_DIRECTORY}/looks/{pid}-{start}{'.cardless' if job.cardless else ''}.json"
