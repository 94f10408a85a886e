# SPDX-License-Identifier: GPL-3.0-or-later
"""One look at a container's runs: their members, their status and their logs, and how each of them stands."""

from __future__ import annotations

import contextlib
import os
import posixpath
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._linux.signals import is_alive
from .._model.cards import Card
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process, has_ranks_elsewhere
from .._model.programs import is_our_wrapper
from .._model.runs import RunState, Standing
from .._observation.observer import Observer
from .._request.request import Request
from .._target import logs
from .._target.target import Target
from . import members, records
from .activities import Groups, activities_of, groups_of
from .endings import MOST_ECHOES, Exit, LogEnd, death_notice, echoes_of, is_cut_short, read_log_end
from .record import Run
from .standing import Activity, EffectiveLimits, Sight, judge, note_recovery

_LOG_LINES = 200  # a launcher's report can be long, and the error stands above it


@dataclass
class RunLook:
    """One run, with all that a look has shown of it."""

    run: Run
    groups: Groups
    sight: Sight
    limits: EffectiveLimits
    standing: Standing
    log_lines: list[str]
    gpus: list[int]
    hints: list[str]

    @property
    def live_jobs(self) -> list[Job]:
        return [job for job in self.groups.jobs if job.live]

    @property
    def ended_at(self) -> float:
        is_over = self.standing.state not in (RunState.RUNNING, RunState.PAUSED, RunState.STUCK)
        reported_at = self.sight.exit.at if self.sight.exit.status is not None else 0
        return (self.run.attempt.stopped_at or reported_at) if is_over else 0


def look_at(runs: Sequence[Run], target: Target, request: Request, observer: Observer | None) -> list[RunLook]:
    """Judge the runs. Without an `observer`, a run that has a living member counts as running."""
    groups, seen = _groups(runs, observer) if observer else ({}, None)
    boot = members.boot_of(target)
    activities = {run.name: activities_of(groups[run.name]) if observer else _unmeasured(run, boot) for run in runs}
    exits = {run.name: records.exit_of(run) for run in runs}
    # Last, so that a stop in the middle of this look cannot pass for the end of a run.
    has_an_end = any(run.wanted and (exits[run.name].status is not None or not activities[run.name]) for run in runs)
    boot = [] if has_an_end and members.is_going_down(target) else members.boot_of(target)
    looks = []
    for run in runs:
        own = groups.get(run.name, Groups())
        if seen:
            learn(run, own, exits[run.name], seen)
        is_frozen = any(member.frozen for member in own.members)
        sight = Sight(activities[run.name], exits[run.name], same_boot=run.attempt.boot == boot, is_frozen=is_frozen)
        looks.append(_judged(run, own, sight, target, request, seen))
    return looks


def _unmeasured(run: Run, boot: Sequence[Any]) -> list[Activity]:
    return [Activity(works=True)] if members.is_alive(run, boot) else []


def _groups(runs: Sequence[Run], observer: Observer) -> tuple[dict[str, Groups], Observation]:
    seen = observer.observe()
    by_run: dict[str, list[Process]] = {}
    for process in seen.members:
        by_run.setdefault(process.run, []).append(process)
    found = {run.name: groups_of(run.name, by_run.get(run.name, ()), seen) for run in runs}
    seen = observer.diagnosed(seen, [job for groups in found.values() for job in groups.cardless])
    measured = {
        name: Groups(
            groups.members,
            [job for job in seen.jobs if job.first.run == name],
            list(map(observer.with_findings, groups.programs)),
            groups.chores and observer.with_findings(groups.chores),
        )
        for name, groups in found.items()
    }
    return measured, seen


def _judged(
    run: Run, groups: Groups, sight: Sight, target: Target, request: Request, seen: Observation | None
) -> RunLook:
    limits = limits_of(run, request)
    is_at_work = any(member.works for member in sight.members) and sight.exit.status is None
    reads_log = bool(target.init) and not (request.role.watches and (is_at_work or not run.wanted))
    lines = log_tail(target, run, _LOG_LINES) if reads_log else []
    log_end = read_log_end(lines, run.attempt.echoes, is_cut_short=is_cut_short(run.recipe.command))
    sight = sight._replace(log_end=log_end if reads_log else LogEnd.UNREAD)
    standing = judge(run, sight, limits, time.time())
    cards = (*seen.cards, *seen.other_cards) if seen else ()
    gpus = sorted(card.index for card in cards if card.uuid in run.cards)
    hints = _hints(run, target) if standing.state is RunState.CRASHED and sight.same_boot else []
    return RunLook(run, groups, sight, limits, standing, lines, gpus, hints)


def limits_of(run: Run, request: Request) -> EffectiveLimits:
    own = run.limits
    return EffectiveLimits(
        idle_after=own.idle_after or request.cards.idle_after,
        hung_after=own.hung_after or request.cards.hung_after,
        retries=(request.launch.retries or 0) if own.retries is None else own.retries,
    )


def log_tail(target: Target, run: Run, most_lines: int = logs.TAIL_LINES) -> list[str]:
    """Return the end of the file to which the run's errors go, masked. Nothing if the container is down."""
    attempt = run.attempt
    recipe = run.recipe
    if not (target.init and (attempt.output or attempt.log)):
        return []
    lines = logs.tail(target, attempt.output or attempt.log, recipe.uid, recipe.secrets, most_lines)
    # After `train >train.log`, bash tells of the trainer's death by a signal in the run's own log.
    if attempt.output and attempt.log and not logs.is_older(target, attempt.log, attempt.output, recipe.uid):
        lines += death_notice(logs.tail(target, attempt.log, recipe.uid, recipe.secrets), attempt.echoes)
    return lines


def _hints(run: Run, target: Target) -> list[str]:
    """Return the causes of a crash that the node can see, and that leave no word in the log."""
    hints = []
    before = run.attempt.oom_kills
    if before is not None and (members.oom_kills(run.vmid) or 0) > before:
        hints.append("The kernel's OOM killer has ended a process there since this attempt began: memory ran out.")
    for folder in dict.fromkeys((posixpath.dirname(run.attempt.output or run.attempt.log), run.recipe.folder)):
        with contextlib.suppress(OSError):
            usage = target.call(partial(os.statvfs, folder))
            if usage.f_blocks and (not usage.f_bavail or (usage.f_files and not usage.f_favail)):
                return [*hints, f"The disk of {folder} is full."]
    return hints


def learn(run: Run, groups: Groups, exit: Exit, seen: Observation) -> None:
    """Add to the record what this look shows: the cards that the run uses, with whom, and where its errors go."""
    attempt = run.attempt
    scripts = [member.script for member in groups.members if member.script and not is_our_wrapper(member)]
    attempt.echoes = sorted({*attempt.echoes, *echoes_of([run.recipe.command, *scripts])})[:MOST_ECHOES]
    run.has_ranks_elsewhere |= has_ranks_elsewhere(groups.members)
    for job in groups.jobs:
        if has_a_context(job, seen):
            _learn_from(job, run, seen)
    if exit.status is not None and _goes_on(run, groups):
        attempt.outlived_report = exit.at


def _goes_on(run: Run, groups: Groups) -> bool:
    """Tell whether the run's training lives at this moment, or may yet begin."""
    owners = [owner for job in groups.jobs if job.live for owner in job.owners]
    return any(map(is_alive, owners if run.attempt.has_taken_a_card else groups.members))


def has_a_context(job: Job, seen: Observation) -> bool:
    """Tell whether the job has settled on a card. While CUDA starts, it touches every card that it can see."""
    clients = {pid for card in (*seen.cards, *seen.other_cards) for pid in (*card.clients, *card.mps_clients)}
    return any(owner.pid in clients for owner in job.owners)


def _learn_from(job: Job, run: Run, seen: Observation) -> None:
    run.attempt.has_taken_a_card = True
    run.used_cards = sorted({*run.used_cards, *(card.uuid for card in seen.cards_of(job))})
    used = [card for card in (*seen.cards, *seen.other_cards) if card.uuid in run.used_cards]
    run.sharers = sharers_on(used, run.name, seen)
    errors = job.first.streams[2]
    is_a_file = errors.startswith("/") and not errors.startswith("/dev/")
    run.attempt.output = errors if is_a_file and errors != run.attempt.log else ""


def sharers_on(cards: Sequence[Card], name: str, seen: Observation) -> list[int | str]:
    """Return who has a context on these cards besides the run of that name: another run's name, or else a pid."""
    clients = (seen.processes[pid] for card in cards for pid in card.clients if pid in seen.processes)
    return sorted({client.run or client.pid for client in clients if client.run != name}, key=str)


def remember(run: Run, look: RunLook | None = None) -> None:
    """Store what `learn` has added to the record, and that the run has recovered if it has."""
    with contextlib.suppress(OSError), records.editing(run) as stored:
        if stored:
            stored.used_cards = run.used_cards
            stored.sharers = run.sharers
            stored.has_ranks_elsewhere |= run.has_ranks_elsewhere
            stored.attempt.has_taken_a_card |= run.attempt.has_taken_a_card
            stored.attempt.outlived_report = run.attempt.outlived_report or stored.attempt.outlived_report
            stored.attempt.output = run.attempt.output
            stored.attempt.echoes = run.attempt.echoes
            stored.attempt.excused = run.attempt.excused or stored.attempt.excused
            if look and not run.together:  # whether a part has recovered, only the controller can tell
                note_recovery(stored, look.standing, look.limits)
