# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_memory_assert: its steps, in order."""

from __future__ import annotations

import time
from typing import Any

from .._gate import choice
from .._gate.gate import Gate
from .._gate.memory_verdict import live_in_the_way, respawning
from .._gate.verification import Verification, require_no_copy
from .._hangs.stillness import stirs
from .._linux.clock import Deadline
from .._model.errors import Reason, Refusal
from .._model.observation import Observation
from .._observation.arrivals import await_arrivals, young
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._restart.status import require_no_restart
from .._target.target import Target
from .answer import of_cards
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.on_each_target(verify)
    return of_cards(request, session.outcomes)


# Whatever has started a job, an ancestor of it or not, gets this long after the reset to give itself away.
RETURN_SECONDS = 1.5


def verify(session: Session, target: Target, outcome: Outcome) -> None:
    if outcome.is_prediction:  # cards that the reset would have cleared are still dirty
        return
    require_no_restart(target)
    observer = Observer(target, session.sensors, outcome)
    options = session.request.checks
    gate = Gate(observer, outcome, options)
    outcome.withdraw_pass()
    seen = observer.observe()
    if outcome.action != "none" and _may_come_back(seen, outcome):
        watch = Deadline(outcome.acted_at + RETURN_SECONDS - time.monotonic())
        seen = observer.observe_until(watch, lambda now: gate.refusal(now) is not None)
    if seen.ours:
        seen = observer.diagnosed(seen)
    else:
        require_no_copy(seen, outcome)
    wanted = choice.usable(seen, gate.owner)
    if gate.refusal(seen) is None and young(wanted, observer):
        await_arrivals(wanted, observer, outcome, kept_too=False)
        seen = observer.observe()
    deadline = Deadline(options.wait)
    try:
        Verification(observer, outcome, options).run(seen, deadline, deadline)
    except Refusal as refusal:
        returned = live_in_the_way(observer.latest)
        if refusal.reason is Reason.DIRTY and outcome.handover.acted and returned:
            raise respawning(returned, observer.latest) from None
        raise


def _may_come_back(seen: Observation, outcome: Outcome) -> bool:
    """Tell whether something stirs in the container, or an ended job had been started from outside it."""
    first = outcome.readings.first or seen
    lines = ({process.pid for process in (job.head, *first.processes.ancestors(job.head))} for job in first.jobs)
    # The reset has already watched for what init starts again.
    others = [process for process in seen.members if process.pid != seen.init]
    return any(first.init not in line for line in lines) or stirs(others, RETURN_SECONDS)
