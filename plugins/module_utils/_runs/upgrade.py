# SPDX-License-Identifier: GPL-3.0-or-later
"""The migration of the records that release 1.2.0 kept under /run, in format 1. Those runs have no cgroup."""

from __future__ import annotations

import glob
import hashlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .._claims import claims
from .._linux import procfs, state, store
from .._linux.containers import container_pids as container_members
from .._linux.reading import read_each
from .._model.programs import LAUNCH_MARK, LAUNCH_PREFIX
from .._model.runs import RunLimits
from .._model.seam import key_of
from .._target.target import Target
from . import members, naming
from .endings import parse_exit
from .record import Attempt, Recipe, Run, known_fields


def runs_of_release_1_2(target: Target, known: Sequence[Run]) -> list[Run]:
    """Return the old records as today's, oldest first, with names that no `known` run has."""
    found = filter(None, (store.read(path, _checked) for path in _paths(target.vmid)))
    runs: list[Run] = []
    for stored in sorted(found, key=lambda stored: stored["started"]):
        run = _converted(stored, target, [other.name for other in (*known, *runs)])
        # That release left a run wanted when a later launch had replaced it.
        for earlier in runs:
            if not earlier.attempt.heads and set(earlier.cards) & set(run.cards):
                earlier.unwant(time.time())
        runs.append(run)
    return runs


def has_records(vmid: int | None) -> bool:
    return bool(_paths(vmid))


def retire(vmid: int | None, runs: Sequence[Run]) -> None:
    """Remove the old records, and give the runs' claims their new names. The status files are still written to."""
    for path in _paths(vmid):
        store.remove(path)
    names = {tuple(run.attempt.listener): run.name for run in runs}
    with claims.editing() as claim_of:
        for uuid, claim in claim_of.items():
            if claim.run and (name := names.get((claim.run.pid, claim.run.start))):
                claim_of[uuid] = claim._replace(run=claim.run._replace(name=name))


def _paths(vmid: int | None) -> list[str]:
    return glob.glob(f"{_directory(vmid)}/*.json")


def _directory(vmid: int | None) -> str:
    return f"{state.RUN_DIRECTORY}/runs/{key_of(vmid)}"


def _checked(stored: dict[str, Any]) -> dict[str, Any]:
    return {**stored, "started": float(stored["started"]), "recipe": Recipe(**known_fields(Recipe, stored["recipe"]))}


def _converted(stored: Mapping[str, Any], target: Target, taken_names: Sequence[str]) -> Run:
    recipe: Recipe = stored["recipe"]
    mark = LAUNCH_PREFIX + hashlib.sha256(repr([recipe.command, recipe.uid, recipe.folder]).encode()).hexdigest()[:16]
    attempt = Attempt(
        number=stored["attempt"],
        started=stored["started"],
        boot=[procfs.boot_id(), *stored["boot"]],
        status_file=f"{_directory(target.vmid)}/{mark}.exit",
        listener=stored["listener"],
        log=stored["log"],
        retry_begun=stored["ended_by"] == "watchdog",
    )
    is_this_boot = attempt.boot == members.boot_of(target)
    if is_this_boot:
        attempt.heads = [stored["adopted"]] if stored["adopted"] else _heads(mark, recipe.uid, target)
    status = parse_exit(procfs.text(attempt.status_file), 0, awaited=False).status
    attempt.has_taken_a_card = status is not None
    run = Run(
        target.vmid,
        naming.free_name(naming.name_in(recipe.command), taken_names),
        recipe,
        RunLimits(retries=stored["retries"]),
        created=stored["started"],
        container_birth=members.birth_of(target) if is_this_boot else 0,
        given_cards=stored["cards"],
        sharers=stored["sharers"],
        retries_used=stored["retries_used"],
        attempt=attempt,
    )
    if stored["ended_by"] == "reset" and not attempt.heads:
        run.mark_stopped("a reset", time.time())
    if not is_this_boot or attempt.stopped_by or not (attempt.heads or status or attempt.retry_begun):
        run.unwant(time.time())
    return run


def _heads(mark: str, uid: int, target: Target) -> list[list[int]]:
    """Return the outermost processes of the run's own user that have its mark in their environment."""
    owner = procfs.outer_uid(uid, target.id_map())
    own = [pid for pid in container_members(target.vmid) if procfs.uid(pid) == owner]
    marks = read_each(own, lambda pid: procfs.environment(pid).get(LAUNCH_MARK))[0]
    marked = {pid: stat for pid in own if marks.get(pid) == mark and (stat := procfs.stat(pid))}
    return [[pid, stat.start] for pid, stat in marked.items() if stat.ppid not in marked]
