# SPDX-License-Identifier: GPL-3.0-or-later
"""The files of the runs' records, on the node's disk. They hold the runs' variables, so root alone reads them."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from .._linux import procfs, state, store
from .._linux.clock import Deadline
from .._model.runs import RunScope
from .._model.seam import key_of
from .._target.target import Target
from . import members, upgrade
from .endings import Exit, parse_exit
from .record import Run, run_from

FORMAT = 2
KEPT_SECONDS = 7 * 24 * 3600  # for which the record of a run stays that is no longer wanted
_DIRECTORY = f"{state.STATE_DIRECTORY}/runs"
_EDITING_SECONDS = 60
_LONGEST_WORK_SECONDS = 3600  # a lock that is held for longer must not keep a run's owner in the dark


def of(target: Target, *, may_write: bool) -> list[Run]:
    """Return the target's runs, newest first. With `may_write`, the files are brought up to date on the way."""
    runs = load_all(target.vmid)
    if upgraded := upgrade.runs_of_release_1_2(target, runs):
        runs = sorted([*runs, *upgraded], key=lambda run: run.created, reverse=True)
        if may_write:
            _store_upgraded(target, upgraded)
    boot = members.boot_of(target)
    current = []
    for run in runs:
        has_expired = not run.wanted and time.time() - run.unwanted_since > KEPT_SECONDS
        if not (members.is_of_an_earlier_container(run, target) or (has_expired and not members.is_alive(run, boot))):
            current.append(run)
        elif may_write:
            with editing(run) as same:
                if same:
                    forget(same)
    return current


def _store_upgraded(target: Target, runs: Sequence[Run]) -> None:
    with contextlib.suppress(OSError), _locked(target.vmid):
        if upgrade.has_records(target.vmid):  # else another module run has been quicker
            for run in runs:
                save(run)
            upgrade.retire(target.vmid, runs)


def scopes(target: Target, *, may_write: bool) -> list[RunScope]:
    boot = members.boot_of(target)
    return [members.scope_of(run, boot) for run in of(target, may_write=may_write)]


def load_all(vmid: int | None) -> list[Run]:
    """Return all runs that are stored under the container's id, newest first."""
    runs = (store.read(path, run_from, FORMAT) for path in glob.glob(f"{_DIRECTORY}/{key_of(vmid)}/*.json"))
    return sorted(filter(None, runs), key=lambda run: run.created, reverse=True)


def load(vmid: int | None, name: str) -> Run | None:
    return store.read(_path(vmid, name, "json"), run_from, FORMAT)


def vmids() -> list[int]:
    """Return the ids of the containers that have records."""
    return procfs.numbered(_DIRECTORY)


def save(run: Run) -> None:
    store.write(_path(run.vmid, run.name, "json"), asdict(run), FORMAT, synced=True)


def replace_with(run: Run) -> None:
    """Store the run in place of any other of its name."""
    with _locked(run.vmid):
        save(run)


def forget(run: Run) -> None:
    for path in (_path(run.vmid, run.name, "json"), status_path(run)):
        store.remove(path)
    members.remove_cgroup(run.attempt.cgroup)


@contextlib.contextmanager
def editing(run: Run) -> Iterator[Run | None]:
    """Yield the stored record of this very attempt, and store its changes. Yield None if another has replaced it."""
    with _locked(run.vmid):
        stored = load(run.vmid, run.name)
        if stored is None or (stored.created, stored.attempt.number) != (run.created, run.attempt.number):
            yield None
            return
        before = asdict(stored)
        yield stored
        if asdict(stored) != before:
            save(stored)


def acting(vmid: int | None, seconds: float, waiting: Callable[[str], None]) -> contextlib.AbstractContextManager[int]:
    """Return the lock under which a container's runs are ended and started."""
    return state.locked(f"runs-{key_of(vmid)}", Deadline(seconds), "another launch or pass", waiting)


def is_busy(vmid: int | None) -> bool:
    """Tell whether somebody is resetting the container, or ending or starting one of its runs."""
    held = (state.held_for(name) for name in (f"runs-{key_of(vmid)}", str(vmid)))
    return any(seconds is not None and seconds < _LONGEST_WORK_SECONDS for seconds in held)


def status_path(run: Run) -> str:
    return _path(run.vmid, run.name, "exit")


def exit_of(run: Run) -> Exit:
    attempt = run.attempt
    # First, or the listener could write and end between the two.
    awaited = bool(attempt.listener) and attempt.boot[:1] == [procfs.boot_id()] and procfs.is_running(*attempt.listener)
    try:
        at = os.stat(attempt.status_file).st_mtime
    except FileNotFoundError:
        return Exit()
    return parse_exit(procfs.text(attempt.status_file), at, awaited=awaited)


def _locked(vmid: int | None) -> contextlib.AbstractContextManager[int]:
    return state.locked(f"records-{key_of(vmid)}", Deadline(_EDITING_SECONDS), "another playbook", lambda _: None)


def _path(vmid: int | None, name: str, ending: str) -> str:
    return f"{_DIRECTORY}/{key_of(vmid)}/{name}.{ending}"
