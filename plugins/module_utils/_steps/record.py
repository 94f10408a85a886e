# SPDX-License-Identifier: GPL-3.0-or-later
"""Keeping what a signal or a restart destroys: the evidence, and where the jobs had their caches."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from typing import Any

from .._caches import places
from .._core import past, rows
from .._core.model import Job, Observation, Process, ancestors
from .._core.outcome import MAX_LISTED, Outcome
from .._core.text import printable_tree
from .._system import evidence, history, logs, procfs
from .._system.guest import System
from .._system.mounts import MountTable
from .._system.paths import NOBODY
from .._system.scan import read_each


def record(outcome: Outcome, system: System, seen: Observation, doomed: Sequence[Job], *, store: bool) -> None:
    """Before the first signal for `doomed`."""
    ending = {job.head.key for job in doomed}
    for job in (job for job in doomed if store and job.head.key not in outcome.ended):
        row = rows.job(job, seen)
        facts = f"{row['state'] or row['kind']}, user {row['user']}, pid {job.head.pid}, {row['used_mib']} MiB"
        _log(outcome, f"ending a job ({facts})", job.head.command)
    outcome.ended |= ending if store else set()
    if outcome.evidence is not None:
        return
    jobs = [{**_described(job, seen, system), "ended": job.head.key in ending} for job in seen.jobs[:MAX_LISTED]]
    outcome.evidence = {**evidence.gather(seen), "jobs": printable_tree(jobs)}
    holders = {holder.process.pid: holder.process for holder in seen.ours if not holder.process.unreadable}
    found, _ = read_each(holders, lambda pid: _caches_of(holders[pid], seen, system))
    outcome.handover.job_caches = sorted({place.encoded() for each in found.values() for place in each})
    if store and os.geteuid() == 0:
        try:
            outcome.evidence_file = history.add(seen.vmid, {**outcome.evidence, "asked_by": outcome.asked_by})
        except OSError as error:
            outcome.warn(f"the evidence could not be stored on the node: {error}")


def log_restart(outcome: Outcome, cause: str) -> None:
    _log(outcome, "restarting it", cause)


def _log(outcome: Outcome, what: str, text: str) -> None:
    place = f"container {outcome.vmid}" if outcome.vmid else "this machine"
    history.log(f"{place}: {what} for {past.asker(outcome.asked_by)}: {text}")


def _described(job: Job, seen: Observation, system: System) -> dict[str, Any]:
    row, uid = rows.job(job, seen), job.first.uid
    log = row["log"] and posixpath.join(procfs.link(f"/proc/{job.head.thread}/cwd"), row["log"])
    tail = logs.tail(system, log, NOBODY if uid is None else uid) if log else []
    return {**row, "log_tail": tail, "signs": job.findings.signs}


def _caches_of(process: Process, seen: Observation, system: System) -> list[places.Place]:
    tid, cwd = process.thread, procfs.link(f"/proc/{process.thread}/cwd")
    # vLLM's workers overwrite their command line, so the server above them is read too.
    commands = [each.argv for each in (process, *ancestors(process, seen.processes))]
    found = [*places.of_environment(procfs.environment(tid), cwd), *places.of_commands(commands, cwd)]
    found = [place._replace(uid=NOBODY if process.uid is None else process.uid) for place in found]
    if procfs.link(f"/proc/{tid}/ns/mnt") == procfs.link(f"/proc/{system.init}/ns/mnt"):
        return found
    # Out here, a link of its own mount namespace would lead somewhere else.
    ours, theirs = system.mounts(), MountTable.of(tid)
    moved = ((place, ours.translated(place.path, theirs)) for place in found)
    return [place if path == place.path else place._replace(path=path, chosen=False) for place, path in moved if path]
