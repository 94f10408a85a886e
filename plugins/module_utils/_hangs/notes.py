# SPDX-License-Identifier: GPL-3.0-or-later
"""What each look leaves for the next, in files for root alone.

There is a note for each job, and the version of the driver under which we have seen a job's sign change.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from .._linux import procfs, state, store
from .._linux.clock import Deadline
from .._model.errors import Refusal
from .._model.jobs import Job
from .._model.processes import Process
from .._nvidia import channels
from .unused import MainThread, Note, Totals, advanced

_FORMAT = 2
_LOCK_SECONDS = 5


@contextlib.contextmanager
def locked() -> Iterator[bool]:
    """Take the notes' lock, and yield whether notes may be written.

    They may not be written if we are not root, or if another look keeps the lock.
    """
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(state.locked("looks", Deadline(_LOCK_SECONDS), "another look", lambda _: None))
        except (OSError, Refusal):
            yield False
        else:
            yield True


def load(job: Job) -> Note | None:
    """Return the job's note, or None if there is no note of this format, this boot and these very processes."""

    def parse(stored: dict[str, Any]) -> Note | None:
        if stored["format"] != _FORMAT or not _heading(job).items() <= stored.items():
            return None
        totals = Totals(**stored["totals"])
        note = Note(totals._replace(mains=[MainThread(*main) for main in totals.mains]), **stored["times"])
        advanced(note, note.totals._replace(at=totals.at + 1), trusts_sign=True)  # raises on a value of a wrong type
        return note

    return store.read(_path(job), parse, _FORMAT)


def save(job: Job, note: Note) -> None:
    times = note._asdict()
    totals = times.pop("totals")._asdict()
    _write(_path(job), {**_heading(job), "times": times, "totals": totals}, _FORMAT)


def have_all_sent_work(owners: Iterable[Process]) -> bool:
    """Tell whether each of these processes has sent its cards work since the note of its job was left."""
    earlier: dict[str, int] = {}
    for path in glob.glob(f"{state.RUN_DIRECTORY}/looks/*.json"):
        with contextlib.suppress(Refusal):  # the look at that job reports a note of a newer release
            earlier.update(store.read(path, lambda stored: dict(stored["totals"]["sign"] or {}), _FORMAT) or {})
    return all(channels.shows_work(earlier, channels.read([owner], ())) for owner in owners)


def has_seen_the_sign_change(driver: str) -> bool:
    remembered = store.read(f"{state.STATE_DIRECTORY}/driver.json", lambda stored: str(stored["sign_changes_under"]))
    return remembered == driver


def remember_that_the_sign_changes(driver: str) -> None:
    _write(f"{state.STATE_DIRECTORY}/driver.json", {"sign_changes_under": driver}, 1)


def drop_those_of_ended_jobs() -> None:
    """Delete the notes of the jobs that have ended."""
    with contextlib.suppress(OSError):
        for name in os.listdir(f"{state.RUN_DIRECTORY}/looks"):
            if key := re.match(r"(\d+)-(\d+)\.", name):
                process = procfs.stat(int(key[1]))
                if process is None or process.start != int(key[2]):
                    os.unlink(f"{state.RUN_DIRECTORY}/looks/{name}")


def _write(path: str, content: dict[str, Any], file_format: int) -> None:
    with contextlib.suppress(OSError):  # a full disk only costs the proof
        store.write(path, content, file_format)


def _heading(job: Job) -> dict[str, Any]:
    return {"boot_id": procfs.boot_id(), "owners": sorted(map(list, job.key))}


def _path(job: Job) -> str:
    pid, start = min(job.key)
    return f"{state.RUN_DIRECTORY}/looks/{pid}-{start}{'.cardless' if job.cardless else ''}.json"
