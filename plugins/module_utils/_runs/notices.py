# SPDX-License-Identifier: GPL-3.0-or-later
"""The notices of a pass about what still counts as running, and does no work. They go to no history."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._history import idling
from .._model.advice import playbook
from .._model.row_types import Event, LastingStates
from .._model.runs import STOPPED, RunState
from .._model.text import masked, spoken
from .._observation.observer import Observer
from .._proxmox.guest_config import HOLD_TAG
from . import obstacles
from .endings import error_lines
from .looking import RunLook
from .record import Run
from .standing import judge


def in_a_pass(looks: Sequence[RunLook], observer: Observer) -> LastingStates:
    """Return the notices about a container's runs and jobs. A job whose run has other news gets none."""
    watched = [look for look in looks if look.run.wanted]
    warnings = {_id_of(look.run): _warning(look, observer) for look in watched}
    with_other_news = [
        look for look in watched if warnings[_id_of(look.run)] or look.standing.state is not RunState.RUNNING
    ]
    return {
        **idling.left_alone(observer.latest, but={job.key for look in with_other_news for job in look.live_jobs}),
        "unused runs": {name: warning for name, warning in warnings.items() if warning},
        "runs without a card": {
            _id_of(look.run): None if look in with_other_news else _lingering(look) for look in watched
        },
    }


def _id_of(run: Run) -> str:
    return f"{run.name} {run.created} {run.attempt.number}"


def _warning(look: RunLook, observer: Observer) -> Event | None:
    """Return the warning for a run that the watchdog would now end, were its limit for unused time half as long."""
    run = look.run
    limit = look.limits.idle_after
    halfway = judge(run, look.sight, look.limits._replace(idle_after=limit / 2), time.time())
    if look.standing.state is not RunState.RUNNING or not halfway.is_due:
        return None
    is_spared = HOLD_TAG in observer.target.config.tags or obstacles.by_halves(look)
    if is_spared or obstacles.against_ending(look, observer) or (run.together and run.together["rank"]):
        return None
    no_retry = playbook("gpu_runs.yml", vmid=_place_of(run), gpu_run=run.name, gpu_launch_retries=0)
    return {
        **_about(look),
        "kind": "will_be_ended",
        "why": halfway.why,
        "playbook": "watchdog.yml",
        "limit_seconds": limit,
        "advice": ["to keep it, give it work, or take its retries away with ", no_retry],
    }


def _lingering(look: RunLook) -> Event | None:
    """Return the notice for a run whose training seems to be over, while something else keeps its shell line alive."""
    run = look.run
    members = look.sight.members
    if not (run.attempt.has_taken_a_card and members) or any(member.has_card or member.works for member in members):
        return None
    seconds = min(member.idle_seconds for member in members)
    if seconds < look.limits.idle_after:
        return None
    stop = playbook("gpu_runs.yml", vmid=_place_of(run), gpu_run=run.name, gpu_run_state=STOPPED)
    return {
        **_about(look),
        "kind": "lingers",
        "why": f"it has had no card and done no work for {spoken(seconds)}; {look.standing.why}",
        "error": error_lines(look.log_lines),
        "advice": ["if it is done, stop it with ", stop],
    }


def _about(look: RunLook) -> Event:
    run = look.run
    stacks = (stack for job in (*look.groups.jobs, *look.groups.programs) for stack in job.findings.stacks)
    return {
        "run": run.name,
        "user": run.recipe.user,
        "command": masked(run.recipe.command, run.recipe.secrets),
        "attempt": run.attempt.number,
        "where": next((stack["where"] for stack in stacks), None),
        "log": run.attempt.output or run.attempt.log,
    }


def _place_of(run: Run) -> int | str | None:
    """Return the vmid with which gpu_runs.yml finds all parts of the run."""
    return "all" if run.together else run.vmid
