# SPDX-License-Identifier: GPL-3.0-or-later
"""The two read-only jobs: asserting a clean baseline, and listing holders."""

from __future__ import annotations

import contextlib

from .._core import choice, decide, readiness
from .._core.errors import Refusal
from .._core.outcome import Outcome
from .._system.clock import Deadline
from .._system.progress import Progress
from .arrivals import await_arrivals, young
from .gate import Gate
from .machine import Machine
from .machines import for_each_machine
from .observer import Observer
from .request import Request
from .sensors import Sensors
from .verify import Verification, warn_of_unseen


def assert_clean(request: Request) -> list[Outcome]:
    def work(machine: Machine, outcome: Outcome) -> None:
        machine.require_no_restart()
        observer = Observer(machine, sensors, outcome)
        deadline = Deadline(request.checks.wait)
        seen = observer.observe()
        seen = observer.diagnosed(seen) if seen.ours else seen
        gate = Gate(observer, outcome, request.checks)
        wanted = choice.usable(seen, request.checks.claim)
        if gate.refusal(seen) is None and young(wanted, observer):
            await_arrivals(wanted, observer, outcome, kept_too=False)
            seen = observer.observe()
        Verification(observer, outcome, request.checks).run(seen, deadline, deadline)

    with contextlib.closing(Sensors(request)) as sensors, Progress(request.progress_token) as progress:
        return for_each_machine(request, progress, work, to_change=False)


def list_holders(request: Request) -> list[Outcome]:
    def work(machine: Machine, outcome: Outcome) -> None:
        observer = Observer(machine, sensors, outcome)
        seen = observer.diagnosed(observer.observe())
        warn_of_unseen(outcome, seen)
        refusal: Refusal | None = decide.verdict(seen, request.cards.tolerance_mib) or readiness.health_refusal(seen)
        refusal = refusal or choice.claimed(seen, None)
        if refusal:
            raise refusal

    with contextlib.closing(Sensors(request)) as sensors:
        return for_each_machine(request, Progress(None), work, to_change=False, first=sensors.prepare)
