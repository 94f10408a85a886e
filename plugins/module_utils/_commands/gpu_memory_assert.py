# SPDX-License-Identifier: GPL-3.0-or-later
"""The module gpu_memory_assert: its steps, in order."""

from __future__ import annotations

import time
from typing import Any

from .._gate import choice
from .._gate.gate import Gate
from .._gate.verdict import live_in_the_way, respawning
from .._gate.verification import Verification, require_no_copy
from .._linux.clock import Deadline
from .._model.errors import Reason, Refusal
from .._observation.arrivals import await_arrivals, young
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._target.machine import Machine
from .answer import of_outcomes
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request) as session:
        session.each(verify)
    return of_outcomes(request, session.outcomes)


# Whatever has started a job, an ancestor of it or not, gets this long after the reset to give itself away.
RETURN_SECONDS = 1.5


def verify(session: Session, machine: Machine, outcome: Outcome) -> None:
    if outcome.plan:  # cards that the reset would have cleared are still dirty
        return
    machine.require_no_restart()
    observer, options = Observer(machine, session.sensors, outcome), session.request.checks
    gate, outcome.cuda_visible_devices = Gate(observer, outcome, options), None
    watch = outcome.reset_ended_at + RETURN_SECONDS - time.monotonic() if outcome.action != "none" else 0
    seen = observer.observe_until(Deadline(watch), lambda now: gate.refusal(now) is not None)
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
