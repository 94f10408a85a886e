# SPDX-License-Identifier: GPL-3.0-or-later
"""The notices about jobs that do not use their cards.

A notice says either that we leave such a job alone, or that a reset is going to end it.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from .._jobs.policy import Policy, jobs_to_end
from .._model.advice import playbook
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.row_types import Event, LastingStates
from .._model.text import spoken
from .._outcome import rows
from .events import about


def in_a_reset(seen: Observation, policy: Policy, playbook_name: str) -> LastingStates:
    """Return the notices about the jobs that this reset leaves. `policy` is the policy that later resets will have."""
    ending = {job.key for job in jobs_to_end(seen, policy) if job.live}
    if policy.live_jobs != "end_idle":
        return left_alone(seen, but=ending)
    halfway = [job for job in jobs_to_end(seen, replace(policy, idle_after=policy.idle_after / 2)) if job.live]
    warnings = {
        _id_of(job): None if job.key in ending else _warning(job, seen, policy, playbook_name) for job in halfway
    }
    return {**left_alone(seen, but={job.key for job in halfway}), "unused jobs": warnings}


def left_alone(seen: Observation, but: Collection[frozenset[tuple[int, int]]]) -> LastingStates:
    """Return a notice for each job that idles, except the jobs whose keys are in `but`.

    A job is told of only once in its life, because a notebook or a server pauses many times a day.
    """
    return {
        "idling jobs": {
            _id_of(job): _notice(job, seen) if job.findings.idles and job.key not in but else None
            for job in seen.jobs
            if job.live
        }
    }


def _id_of(job: Job) -> str:
    pid, start = job.first.key
    return f"{pid} {start}"


def _notice(job: Job, seen: Observation) -> Event:
    event: Event = {
        **about(rows.job(job, seen)),
        "kind": "idles",
        "why": f"it has sent its cards no work for {spoken(job.findings.card_idle_seconds or 0)}",
        "advice": ["see what it does with ", playbook("gpu_status.yml", vmid=seen.vmid)],
    }
    return {**event, "run": job.first.run} if job.first.run else event


def _warning(job: Job, seen: Observation, policy: Policy, playbook_name: str) -> Event:
    item = policy.keeping.item_for(job, seen)
    return {
        **about(rows.job(job, seen)),
        "kind": "will_be_ended",
        "why": f"it has left its cards unused for {spoken(job.findings.unused_seconds or 0)}",
        "playbook": playbook_name,
        "limit_seconds": policy.idle_after,
        "advice": [f"to keep it, give it work, or have this item added to gpu_reset_keep: optional:{item}"],
    }
