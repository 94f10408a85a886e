# SPDX-License-Identifier: GPL-3.0-or-later
"""Finding the launched runs in an observation, and showing them."""

from __future__ import annotations

from .._linux import procfs
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.programs import launch_mark
from .._model.row_types import RunRow
from .._model.text import masked, timestamp
from .._runs import runs
from .._runs.runs import Recipe, Run
from .._target import logs
from .._target.target import Target
from . import fate
from .fate import Fate, Standing


def boot_of(target: Target) -> list[int]:
    init = procfs.stat(target.init)
    return [target.init, init.start if init else 0]


def jobs_of(recipe: Recipe, seen: Observation) -> list[Job]:
    """Return those that have its mark, wherever they have gone. Another user could only imitate it."""
    marked = (job for job in seen.jobs if launch_mark(job.head, seen.processes) == recipe.mark)
    return [
        job for job in marked if any(each.uid == recipe.uid for each in (job.head, *seen.processes.ancestors(job.head)))
    ]


def standings(target: Target, seen: Observation, idle_after: float = float("inf")) -> list[Standing]:
    found = []
    for run in runs.load_all(target.vmid):
        jobs = jobs_of(run.recipe, seen) + [job for job in seen.jobs if list(job.head.key) == run.adopted]
        each = fate.standing(run, run.exit(), jobs, same_boot=run.boot == boot_of(target), idle_after=idle_after)
        found.append(fate.after_reading(each, log_tail(target, run)) if each.fate is Fate.CRASHED else each)
    return found


def log_tail(target: Target, run: Run) -> list[str]:
    return logs.tail(target, run.log, run.recipe.uid, run.recipe.secrets)


def row(found: Standing) -> RunRow:
    run, exit = found.run, found.exit
    has_ended = found.fate not in (Fate.RUNNING, Fate.STUCK) and exit.status is not None
    return {
        "command": masked(run.recipe.command, run.recipe.secrets),
        "user": run.recipe.user,
        "log": run.log,
        "state": found.fate.value,
        "why": masked(found.why, run.recipe.secrets),
        "attempt": run.attempt,
        "started": timestamp(run.started),
        "ended": timestamp(exit.at) if has_ended else None,
        "exit_status": exit.status,
        "where": next((stack["where"] for job in found.jobs for stack in job.findings.stacks), None),
    }
