# SPDX-License-Identifier: GPL-3.0-or-later
"""Watching a job that was started by hand: the watchdog gives a record to each live job that `only` names."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Sequence

from .._model.errors import Refusal
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import TICKS_PER_SECOND
from .._observation.observer import Observer
from .._outcome import rows
from .._outcome.outcome import Outcome
from .._target.target import Target
from . import members, naming, records, same
from .record import Attempt, Run

_LOCK_SECONDS = 60


def adopt(observer: Observer, outcome: Outcome, runs: Sequence[Run], *, may_write: bool) -> list[Run]:
    """Return a new run for each live job that `only` names, and that belongs to no run yet."""
    seen = observer.observe()
    target = observer.target
    adopted: list[Run] = []
    for job in (job for job in seen.jobs if job.live and not job.named and not job.first.run):
        try:
            adopted.append(_as_a_run(job, seen, target, [run.name for run in (*runs, *adopted)]))
        except Refusal as refusal:
            outcome.warn(f"{refusal.message}, so it is not watched")
    if adopted and may_write:
        with records.acting(target.vmid, _LOCK_SECONDS, outcome.waiting):
            if len(records.load_all(target.vmid)) > len(runs):  # another pass has been quicker
                return []
            for run in adopted:
                records.replace_with(run)
    return adopted


def _as_a_run(job: Job, seen: Observation, target: Target, taken_names: Sequence[str]) -> Run:
    recipe = same.recipe_of(job, seen, target)
    top = same.outermost(job, seen)
    started = time.time() - (seen.now - top.start) / TICKS_PER_SECOND
    log = rows.log_of(job, seen)
    attempt = Attempt(
        started=started,
        boot=members.boot_of(target),
        heads=[list(top.key)],
        log=posixpath.join(recipe.folder, log) if log else "",
    )
    name = naming.free_name(naming.name_in(recipe.command), taken_names)
    cards = [card.uuid for card in seen.cards_of(job)]
    return Run(
        target.vmid,
        name,
        recipe,
        created=started,
        container_birth=members.birth_of(target),
        given_cards=cards,
        attempt=attempt,
    )
