# SPDX-License-Identifier: GPL-3.0-or-later
"""Ending one run with all its members, and nothing else."""

from __future__ import annotations

from dataclasses import replace

from .._history.recorder import Recorder
from .._jobs.policy import Policy, spared
from .._linux.clock import Deadline
from .._model.advice import Advice
from .._model.errors import Reason, Refusal
from .._model.selectors import Selector
from .._model.text import listing
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._release.release import Release
from .._request.request import Request
from .._reset import decide
from . import members
from .record import Run


def only_this(run: Run, request: Request) -> Request:
    """Return the request under which the run's own jobs may be ended, with its own grace, and all others are kept."""
    cards = replace(request.cards, gpus=(), keep=(), only=(Selector("run", run.name, optional=True),))
    grace = request.release.grace if run.limits.grace is None else run.limits.grace
    return replace(request, cards=cards, release=replace(request.release, grace=grace))


def end(run: Run, observer: Observer, outcome: Outcome, request: Request, because: str = "") -> bool:
    """End every member, with the usual grace, and return whether all have gone.

    The `request`, and the `observer` too, must come from `only_this`.
    `because` is the cause, if the end is our own judgement.
    """
    seen = observer.diagnosed(observer.observe())
    options = request.release
    policy = Policy(keeping=observer.keeping, lets_save=options.grace > 0, ends_run=run.name, because=because)
    if staying := [spare for spare in spared(seen, policy) if spare.job.first.run == run.name]:
        raise decide.busy(staying, seen)
    release = Release(observer, outcome, policy, options, seen)
    release.announce()
    if request.check_mode:
        return True
    Recorder(observer, outcome).gather_evidence(seen)
    release.run(Deadline(options.timeout))
    members.kill_cgroup(run.attempt.cgroup)
    boot = members.boot_of(observer.target)
    return any(not members.is_alive(run, boot) for _poll in Deadline(0 if release.survivors else 2).polls())


def survivors_refusal(run: Run, observer: Observer) -> Refusal:
    left = listing(process for process in observer.observe().members if process.run == run.name)
    advice: Advice = ["only a restart can end it: ", observer.target.vantage.reset()]
    return Refusal(Reason.RESTART_NEEDED, f"{left or 'a member of the run'} has survived SIGKILL", advice)
