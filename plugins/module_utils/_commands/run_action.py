# SPDX-License-Identifier: GPL-3.0-or-later
"""Carrying out one order on one run: check that it still stands as it was seen, end it, and start it again."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from .._claims import claims
from .._history import past
from .._model.cards import TOGETHER_PREFIX, ClaimOwner
from .._model.errors import Reason, Refusal, problem_of
from .._model.row_types import RunRow
from .._model.runs import (
    ABSENT,
    CHECK,
    END,
    FOLLOW,
    NOTE,
    REACH,
    RESTARTED,
    RETRY,
    START,
    STARTED,
    STOPPED,
    UNDO,
    Order,
    RunFacts,
    RunState,
    Standing,
    cause_of,
)
from .._model.selectors import BLANK, Selector
from .._model.text import counted, timestamp
from .._observation.observer import Observer
from .._request.request import Request
from .._runs import (
    aftermath,
    ending,
    looking,
    members,
    obstacles,
    records,
    rehearsal,
    rendezvous,
    run_rows,
    starting,
    telling,
)
from .._runs.looking import RunLook
from .._runs.record import Run
from .._runs.standing import is_meant, next_attempt, still_holds, take_note
from .gpu_run_info import survey
from .pct_gpu_launch import end_run
from .resetting import clear_and_verify
from .session import Session, Visit

_ALIVE = (RunState.RUNNING, RunState.PAUSED, RunState.STUCK)
_NOTHING = BLANK._replace(optional=True)  # as `only`, it keeps every live job


class RunAction:
    """One order. A refusal ends the work on this run alone, and becomes part of its result."""

    def __init__(self, session: Session, visit: Visit, order: Order) -> None:
        self.order = order
        self.follower: starting.Follower | None = None
        self._session = session
        self._visit = visit
        self._target, self._outcome = visit
        self._request = session.request
        self._action = "none"
        self._problem: Refusal | None = None
        self._superseded = False
        self._look: RunLook | None = None
        self._is_stale = False  # we have changed the run since that look

    @property
    def changes_processes(self) -> bool:
        return bool(self.order.wish) and not {FOLLOW, NOTE, REACH}.issuperset(self.order.steps)

    def take_steps(self) -> None:
        try:
            if self.order.first_part:
                self._target.attach()
                rendezvous.require_reach(self._target, self.order.first_part)
            elif NOTE in self.order.steps:
                self._note()
            else:
                self._meet_the_wish()
        except Refusal as refusal:
            self._problem = refusal

    def result(self) -> tuple[RunRow | None, RunFacts]:
        """Return the run's row and facts as they are now. A run that is forgotten has no row."""
        may_be_alive = self.follower is not None or not self.order.wish
        look = self._look_again(measured=may_be_alive).look if self._is_stale else self._look
        facts = run_rows.facts(look) if look else RunFacts()
        problem = self._problem or (self.follower.failure if self.follower else None)
        facts.problem = problem_of(problem) if problem else None
        facts.superseded = self._superseded
        facts.is_loading = bool(self.follower and self.follower.is_loading)
        return ({**run_rows.row(look), "action": self._action} if look else None), facts

    def _look_again(self, *, measured: bool = True) -> _Seen:
        target = self._target
        request = self._request
        target.refresh()
        self._session.sensors.scanner.forget()
        if measured:
            may_adopt = request.check_mode and self.order.wish == RETRY  # a check has stored no record
            looks, observer, failure = survey(self._session, target, self._outcome, may_adopt=may_adopt)
        else:
            with contextlib.suppress(Refusal):  # a stopped container has runs too
                target.attach()
            named = [run for run in records.of(target, may_write=False) if run.name == self.order.name]
            looks = looking.look_at(named, target, request, None)
            observer = None
            failure = None
        self._look = next((look for look in looks if look.run.name == self.order.name), None)
        self._is_stale = False
        return _Seen(self._look, observer, failure)

    def _is_as_ordered(self, run: Run) -> bool:
        is_only_foreseen = self._request.check_mode and not run.attempt.status_file  # as a job is that a check adopts
        return is_meant(self.order, run) or is_only_foreseen

    def _note(self) -> None:
        """Write down how the controller has found the run to stand, and tell of it unless another pass has."""
        order = self.order
        look = self._look_again(measured=False).look
        if look is None or order.whole is None or not self._is_as_ordered(look.run):
            return
        with records.editing(look.run) as run:
            if run and run.wanted:
                if order.tells and order.kind not in ("", run.attempt.told):
                    telling.tell(run, order.kind, order.whole, self._outcome.asked_by, order.obstacle)
                take_note(run, Standing.of(order.whole), order.kind, time.time())

    def _meet_the_wish(self) -> None:
        order = self.order
        look, observer, failure = self._look_again()
        if look is None or not self._is_as_ordered(look.run):
            self._superseded = order.wish != ABSENT
            return
        self._set_retries(look)
        if order.wish in (STOPPED, ABSENT):
            self._stop(look, failure)
        elif order.wish == STARTED and START in order.steps and CHECK in order.steps and self._is_alive(look):
            self._want(look)
        elif order.wish:
            self._start_again(look, observer, failure)

    def _is_alive(self, look: RunLook) -> bool:
        return look.standing.state in _ALIVE and bool(look.groups.members or look.sight.members)

    def _set_retries(self, look: RunLook) -> None:
        retries = self.order.retries
        if (
            retries is not None
            and retries != look.run.limits.retries
            and self._may(f"give {look.run.name} {counted(retries, 'retry', 'retries')}")
        ):
            look.run.limits.retries = retries
            with records.editing(look.run) as run:
                if run:
                    run.limits.retries = retries
                    run.attempt.due_since = None

    def _want(self, look: RunLook) -> None:
        if not look.run.wanted and self._may(f"watch {look.run.name} again"):
            with records.editing(look.run) as run:
                if run:
                    run.wanted = True

    def _may(self, change: str) -> bool:
        """Return whether to make the change. In check mode, only predict it."""
        if self._request.check_mode:
            self._outcome.predict(f"would {change}")
            return False
        self._outcome.changed = self._is_stale = True
        return True

    def _stop(self, look: RunLook, failure: Refusal | None) -> None:
        run = look.run
        asker = past.asker(self._outcome.asked_by)
        has_members = members.is_alive(run, members.boot_of(self._target))
        if has_members:
            if failure:
                raise failure
            self._target.require_not_held()
            if not self._end(run):
                raise ending.survivors_refusal(run, self._own_observer(run))
        if (has_members or run.wanted) and self._may(f"stop {run.name} for good"):
            self._action = STOPPED
            was_alive = self._is_alive(look)
            if was_alive:
                aftermath.note_stop(run, asker)
            why = f"it was ended by {asker}" if was_alive else f"{look.standing.why}, and was given up by {asker}"
            telling.tell_of_stop(look, self._outcome, why, tells=self.order.tells)
        if self.order.wish == ABSENT and self._may(f"forget {run.name}"):
            records.forget(run)
            claims.drop_those_of_a_launch(run.vmid, run.given_cards)

    def _own_observer(self, run: Run) -> Observer:
        session = self._session.narrowed(self._visit, ending.only_this(run, self._request))
        return Observer(self._target, session.sensors, self._outcome)

    def _end(self, run: Run, because: str = "") -> bool:
        self._is_stale = not self._request.check_mode
        return end_run(self._session, self._visit, run, because)

    def _start_again(self, look: RunLook, observer: Observer | None, failure: Refusal | None) -> None:
        steps = self.order.steps
        run = look.run
        if {CHECK, END} & set(steps) and not still_holds(self.order, look.run, look.standing, look.sight):
            self._superseded = True
            return
        if observer is None or members.is_going_down(self._target):
            raise failure or Refusal(
                Reason.CONTAINER_STOPPED, "its container is going down", "a later pass tries again"
            )
        if UNDO in steps:
            self._undo(look)
        if {CHECK, END} & set(steps):
            self._check(look, observer)
        if self._request.check_mode:
            self._predict(look)
            return
        if END in steps:
            self._end_and_clear(look, observer)
        if START in steps:
            run, observer = self._start(look)
        if FOLLOW in steps:
            wait = self._request.launch.wait if run.limits.wait is None else run.limits.wait
            self.follower = starting.Follower(run, observer, self._outcome, wait, self._request.checks.claim_seconds)
            self._is_stale = True

    def _check(self, look: RunLook, observer: Observer) -> None:
        self._target.require_not_held()
        obstacle = (
            obstacles.by_halves(look) or obstacles.against_ending(look, observer) if self.order.wish == RETRY else None
        )
        if obstacle := obstacle or obstacles.against_starting(look, observer, self._claim_owner(look.run)):
            raise obstacle
        rehearsal.rehearse(
            self._target, look.run.recipe, sorted(obstacles.on_its_cards(look.run, observer.latest).minors)
        )

    def _predict(self, look: RunLook) -> None:
        if look.groups.members:
            self._end(look.run)
        self._outcome.predict(f"would start {look.run.name} again: {self._row(look)['why']}")

    def _row(self, look: RunLook) -> RunRow:
        return self.order.whole or run_rows.row(look)

    def _claim_owner(self, run: Run) -> ClaimOwner:
        return ClaimOwner(TOGETHER_PREFIX + run.together["id"] if run.together else f"run-{run.name}", run.vmid)

    def _undo(self, look: RunLook) -> None:
        """End a part that has started in vain, as another has died."""
        if self._is_alive(look):
            self._begin_retry(look.run)
            self._end(look.run)

    def _begin_retry(self, run: Run) -> None:
        with records.editing(run) as stored:
            if stored:
                stored.attempt.retry_begun = True

    def _end_and_clear(self, look: RunLook, observer: Observer) -> None:
        """End the members, clear and verify the cards that the run uses, and see that its cgroup is empty."""
        run = look.run
        outcome = self._outcome
        why = self._row(look)["why"]
        outcome.note("retry", f"attempt {self._next_number(run)} of {run.name} is due, as {why}")
        looking.remember(run)
        neighbours = {holder.process.container for holder in obstacles.on_its_cards(run, observer.latest).holders}
        if look.groups.members:
            if self._is_alive(look) or look.live_jobs:
                self._begin_retry(run)
                self._action = STOPPED
            self._end(run, why if self.order.wish == RETRY else "")
        self._is_stale = True
        clear_and_verify(self._session.narrowed(self._visit, self._for_its_cards(run, neighbours - {run.vmid})))
        refusal = outcome.refusal
        outcome.finish(None)
        if refusal:
            raise refusal
        if members.is_alive(run, members.boot_of(self._target)):
            raise ending.survivors_refusal(run, self._own_observer(run))

    def _for_its_cards(self, run: Run, neighbours: Collection[int | None]) -> Request:
        """Return the request for a reset that clears leftovers from the run's cards, and ends no live job."""
        request = self._request
        keep = tuple(Selector("container", str(vmid or "node"), optional=True) for vmid in neighbours)
        return replace(
            request,
            cards=replace(request.cards, gpus=tuple(uuid.lower() for uuid in run.cards), only=(_NOTHING,), keep=keep),
            checks=replace(request.checks, claim=self._claim_owner(run).name, wait=0),
            release=replace(request.release, live_jobs="fail"),
            then=request.then | {"gpu_memory_assert"},
        )

    def _next_number(self, run: Run) -> int:
        return self.order.next_attempt or run.attempt.number + 1

    def _start(self, look: RunLook) -> tuple[Run, Observer]:
        stored = records.load(look.run.vmid, look.run.name)
        is_a_retry = self.order.wish == RETRY
        if stored is None or (is_a_retry and not stored.wanted):
            claims.drop(self._claim_owner(look.run))
            raise Refusal(Reason.BUSY, "somebody has stopped it meanwhile", "")
        row = self._row(look)
        run = next_attempt(stored, look.standing, look.limits, cause_of(row) if is_a_retry else None)
        run.attempt.number = self._next_number(stored)
        if stored.attempt.number:
            last = run_rows.attempt_row(look)
            was_ended_by_us = self._action == STOPPED or stored.attempt.retry_begun
            ended = timestamp(time.time()) if was_ended_by_us else last["ended"]
            run.earlier = [*stored.earlier, {**last, "state": row["state"], "why": row["why"], "ended": ended}]
        self._outcome.readings.freeze()
        observer = Observer(self._target, self._session.sensors, self._outcome, by_contexts=True)
        observer.observe()
        if not is_a_retry:
            aftermath.after_launch(run, self._target, self._request, self._outcome)
        self._is_stale = True
        try:
            starting.start(run, observer, self._outcome, self._claim_owner(run), self._request.checks.claim_seconds)
        finally:
            claims.drop(self._claim_owner(run))
            self._outcome.readings.forget_claims()
        if not is_a_retry:
            telling.write_down_launch(run, self._outcome.asked_by)
        self._action = RESTARTED if self._action == STOPPED or is_a_retry else STARTED
        return run, observer


class _Seen(NamedTuple):
    """One run. If its container's cards could not be looked at, there is no observer, and `failure` says why."""

    look: RunLook | None
    observer: Observer | None
    failure: Refusal | None
