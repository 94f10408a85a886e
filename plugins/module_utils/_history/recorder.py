# SPDX-License-Identifier: GPL-3.0-or-later
"""Keeping what a signal or a restart destroys: the evidence, and where the jobs had their caches."""

from __future__ import annotations

import os
import posixpath
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from .._caches import places
from .._jobs.policy import cpu_work, importing
from .._linux import procfs, syscalls
from .._linux.mounts import MountTable
from .._linux.paths import NOBODY
from .._linux.reading import read_each
from .._linux.signals import is_alive
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import LAUNCH_MARK
from .._model.row_types import JobRow
from .._model.text import inherited_secrets, is_secret, possible_secrets, timestamp
from .._observation.observer import Observer
from .._outcome import rows, shown
from .._outcome.outcome import MAX_LISTED, Evidence, Outcome, listed_jobs
from .._target import logs
from .._target.target import Target
from . import evidence, history, past

_NAME_OF_A_LOG = re.compile(r"(?i).*\.(log|err)|(.*/)?nohup\.out")
_OUTCOME_KEYS = ("ready", "reason", "message", "action", "timeline", "stops")


class Recorder:
    """Writes down what is about to be ended: in the outcome, the node's history and its syslog."""

    def __init__(
        self, observer: Observer, outcome: Outcome, cause_to_end: Callable[[Job], str | None] = lambda _: None
    ) -> None:
        self._observer = observer
        self._outcome = outcome
        self._cause_to_end = cause_to_end
        self._last_lines: list[tuple[Job, logs.Log, str]] = []

    def gather_evidence(self, seen: Observation) -> None:
        """Note all that is there before the first signal, and where the jobs have their caches."""
        outcome = self._outcome
        target = self._observer.target
        if outcome.evidence is None:
            jobs = {job.head.key: _described(job, seen, target) for job in listed_jobs(seen)}
            outcome.evidence = Evidence(evidence.gather(seen), jobs)
        holders = {holder.process.pid: holder.process for holder in seen.ours if not holder.process.unreadable}
        caches, _unread = read_each(holders, lambda pid: _caches_of(holders[pid], seen, target))
        encoded = {place.encoded() for places_of_holder in caches.values() for place in places_of_holder}
        outcome.handover.job_caches = sorted(encoded.union(outcome.handover.job_caches))

    def before_signal(self, processes: Sequence[Process], *, any_program: bool = False) -> None:
        """List the jobs of these processes as ended, and store that list.

        A process that is in no job is listed if it has loaded CUDA, or with `any_program` if it is anybody's work.
        """
        keys = {process.key for process in processes if not self._outcome.ended.has_any([process])}
        self._note_runs_of(processes)
        if self._list_jobs(keys) + self._list_programs(keys, any_program=any_program):
            _store(self._outcome)

    def _note_runs_of(self, processes: Sequence[Process]) -> None:
        leftovers = {process.pid for job in self._observer.latest.jobs if not job.live for process in job.processes}
        self._outcome.ended_runs |= {
            process.run for process in processes if process.run and process.pid not in leftovers
        }

    def _list_jobs(self, keys: set[tuple[int, int]]) -> int:
        """List the jobs that have a holder with one of these keys, and return how many were new."""
        seen = self._observer.latest
        count = 0
        for job in seen.jobs:
            holders = [holder.process for holder in job.holders]
            if any(process.key in keys for process in holders) and not self._outcome.ended.has_any(holders):
                cause = self._cause_to_end(job)
                log = _log_for_a_last_line(job, seen)
                row: JobRow = {**_described(job, seen, self._observer.target), "ended_because": cause}
                self._add(row, job.head, holders, job.processes)
                if cause and log:
                    self._last_lines.append((job, log, cause))
                count += 1
        return count

    def _list_programs(self, keys: set[tuple[int, int]], *, any_program: bool) -> int:
        """List the programs without a card that have one of these keys, and return how many there are."""
        seen = self._observer.with_everyone(self._observer.latest) if any_program else self._observer.latest
        programs = [process for process in (cpu_work(seen) if any_program else importing(seen)) if process.key in keys]
        for program in programs[:MAX_LISTED]:
            if not self._outcome.ended.has_any([program]):
                self._add(rows.cpu_job(program, seen), program, [program], [program])
        return len(programs)

    def tell_owners(self) -> None:
        """Write into the log of each ended job why it was ended, where that was our judgement and not the caller's."""
        for job, log, cause in self._last_lines:
            if not any(map(is_alive, job.owners)):
                now = timestamp(time.time())
                asker = past.asker(self._outcome.asked_by)
                logs.append(self._observer.target, log, f"{now} cleanslate.gpu ended this job for {asker}: {cause}")

    def before_restart(self, seen: Observation, cause: str) -> None:
        self.gather_evidence(seen)
        self.before_signal(seen.members, any_program=True)
        self._log("restarting it", cause)
        _store(self._outcome)

    def _add(self, row: JobRow, head: Process, holders: Sequence[Process], processes: Sequence[Process]) -> None:
        self._outcome.ended.add(head, row, holders, processes)
        facts = f"{row['state'] or row['kind']}, user {row['user']}, pid {head.pid}, {row['used_mib']} MiB"
        cause = f", as {row['ended_because']}" if row.get("ended_because") else ""
        self._log(f"ending a job ({facts}){cause}", head.command)

    def _log(self, what: str, text: str) -> None:
        place = f"container {self._outcome.address.vmid}" if self._outcome.address.vmid else "this machine"
        history.log(f"{place}: {what} for {past.asker(self._outcome.asked_by)}: {text}")


def conclude(outcome: Outcome) -> None:
    """Find out which of the listed jobs have really ended, and add that and the reset's result to its history entry."""
    outcome.ended.find_survivors(is_alive)
    if outcome.evidence_file:
        row = dict(shown.with_cards(outcome))
        _store(outcome, ending={key: row[key] for key in _OUTCOME_KEYS})


def _store(outcome: Outcome, ending: dict[str, Any] | None = None) -> None:
    """Write or replace the outcome's history entry. `ending` says how the reset has ended, once that is known."""
    if os.geteuid() != 0:
        return
    entry = {**shown.evidence(outcome), "asked_by": outcome.asked_by}
    if ending is not None:
        entry["outcome"] = ending
    try:
        outcome.evidence_file = history.write(outcome.address.vmid, entry, outcome.evidence_file)
    except OSError as error:
        outcome.warn(f"the evidence could not be stored on the node: {error}")


def _described(job: Job, seen: Observation, target: Target) -> JobRow:
    log = _log_at(rows.log_of(job, seen), job)
    tail = logs.tail(target, log.path, log.uid, _secrets_of(job)) if log else []
    return {**rows.job(job, seen), "log_tail": tail, "signs": job.findings.signs}


def _log_for_a_last_line(job: Job, seen: Observation) -> logs.Log | None:
    """Return an output of the job whose name says that it is a log. Any other output may be the job's data."""
    outputs = (rows.log_of(job, seen), *job.head.streams[1:])
    return _log_at(next((output for output in outputs if output and _NAME_OF_A_LOG.fullmatch(output)), None), job)


def _log_at(name: str | None, job: Job) -> logs.Log | None:
    uid = job.first.uid
    if name is None:
        return None
    path = posixpath.join(procfs.link(f"/proc/{job.head.thread}/cwd"), name)
    file = syscalls.identify(f"/proc/{job.head.thread}/root{path}")
    return logs.Log(path, NOBODY if uid is None else uid, file and file.inode)


def _secrets_of(job: Job) -> tuple[str, ...]:
    """Return the values that the job's log must not show.

    For a launch of ours that has no record here, that may be the value of any variable.
    """
    readable = {process.pid: process for process in (job.head, job.first, *job.launchers) if not process.unreadable}
    secrets = list(job.head.secrets)
    environments, _unread = read_each(readable, lambda pid: procfs.environment(readable[pid].thread))
    for variables in environments.values():
        if LAUNCH_MARK in variables and not job.head.secrets:
            secrets += inherited_secrets(variables)
        secrets += possible_secrets({name: value for name, value in variables.items() if is_secret(name)})
    return tuple(secrets)


def _caches_of(process: Process, seen: Observation, target: Target) -> list[places.CachePlace]:
    """Return the places of a process's caches, by their paths in the target."""
    tid = process.thread
    cwd = procfs.link(f"/proc/{process.thread}/cwd")
    # vLLM's workers overwrite their command line, so the server above them is read too.
    commands = [member.argv for member in (process, *seen.processes.ancestors(process))]
    caches = [*places.of_environment(procfs.environment(tid), cwd), *places.of_commands(commands, cwd)]
    caches = [place._replace(uid=NOBODY if process.uid is None else process.uid) for place in caches]
    if procfs.link(f"/proc/{tid}/ns/mnt") == procfs.link(f"/proc/{target.init}/ns/mnt"):
        return caches
    # The process has a mount namespace of its own, and a link of that namespace would lead elsewhere in the target. So
    # a translated place may not be a link.
    target_mounts = target.mounts()
    process_mounts = MountTable.of(tid)
    moved = ((place, target_mounts.translated(place.path, process_mounts)) for place in caches)
    return [place if path == place.path else place._replace(path=path, chosen=False) for place, path in moved if path]
