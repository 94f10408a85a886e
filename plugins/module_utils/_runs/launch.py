# SPDX-License-Identifier: GPL-3.0-or-later
"""A launch: which run is meant, on which cards, and whether it is there already."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from .._claims import claims
from .._gate import choice
from .._gate.memory_verdict import unreadable
from .._jobs.recipients import is_managed_in_its_run
from .._model.advice import Advice, playbook
from .._model.cards import Card, ClaimOwner
from .._model.errors import Reason, Refusal, bad_input
from .._model.observation import Observation
from .._model.processes import has_ranks_elsewhere
from .._model.runs import STOPPED, RunState
from .._model.seam import PassedGate, key_of
from .._model.text import listing, masked
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._target.target import Target
from . import aftermath, looking, members, naming, records, rehearsal, run_rows, same, starting, telling
from .record import Attempt, Run

_LOCK_SECONDS = 900


def plan_launch(observer: Observer, request: Request) -> Run:
    """Return the run that is asked for. Refuse all that can be known to stand against it."""
    target = observer.target
    options = request.launch
    seen = observer.observe()
    if options.same and (options.command or options.chdir or request.checks.need_gpus):
        raise bad_input("gpu_launch_same excludes gpu_launch_command, gpu_launch_chdir and gpu_reset_need_gpus")
    runs = records.of(target, may_write=not request.check_mode)
    run = (
        _as_it_ran(seen, target, runs, request)
        if options.same
        else Run(target.vmid, "", rehearsal.recipe_of(target, options), request.limits)
    )
    rehearsal.rehearse(target, run.recipe, sorted(seen.minors))
    run.name = request.role.run_name or options.name or run.name
    if not run.name:
        chosen = [card.uuid for card in seen.cards] if request.cards.gpus else []
        earlier = naming.same_run(run.recipe, chosen, runs)
        run.name = earlier.name if earlier else ""
    return run


def _as_it_ran(seen: Observation, target: Target, runs: Sequence[Run], request: Request) -> Run:
    job = same.the_job(seen)
    ours = next((run for run in runs if run.name == job.first.run), None)
    if has_ranks_elsewhere(job.processes) or (ours and ours.together):
        raise bad_input(
            f"{job} has ranks on other machines, and cannot be started again by itself",
            "use gpu_runs.yml, or gpu_launch_together",
        )
    if ours is None or is_managed_in_its_run(job):
        recipe = rehearsal.with_options(same.recipe_of(job, seen, target), request.launch)
        return Run(target.vmid, "", recipe, request.limits, given_cards=[card.uuid for card in seen.cards_of(job)])
    given = {name: value for name, value in vars(request.limits).items() if value is not None}
    recipe = rehearsal.with_options(ours.recipe, request.launch)
    return Run(target.vmid, ours.name, recipe, replace(ours.limits, **given), given_cards=ours.given_cards)


def require_name_will_be_free(planned: Run, target: Target, ended_runs: Collection[str]) -> None:
    """Refuse if another run has the planned one's name, is alive, and is not among those that are about to end."""
    other = records.load(target.vmid, planned.name) if planned.name and planned.name not in ended_runs else None
    if other and other.wanted and not _is_the_same(other, planned) and members.is_alive(other, members.boot_of(target)):
        stop = playbook("gpu_runs.yml", vmid=target.vmid, gpu_run=other.name, gpu_run_state=STOPPED)
        message = f"a run named {other.name} is running there with another command or other variables"
        raise Refusal(Reason.BUSY, message, ["choose another gpu_run, or stop that one with ", stop])


def _is_the_same(earlier: Run, planned: Run) -> bool:
    return earlier.recipe.does_the_same_as(planned.recipe)


class Launch:
    """The launch of one planned run. A run that names no cards gets the cards that its gate has passed."""

    def __init__(
        self, observer: Observer, outcome: Outcome, request: Request, end_leftovers: Callable[[Run], None]
    ) -> None:
        self._target = observer.target
        self._observer = observer
        self._outcome = outcome
        self._request = request
        self._end_leftovers = end_leftovers
        passed = outcome.findings.get("cuda_visible_devices")
        self._gate = PassedGate(cards=passed, claim="") if passed else request.role.gates.get(key_of(self._target.vmid))
        claim = (self._gate["claim"] if self._gate else "") or request.checks.claim or ""
        self._owner = ClaimOwner(claim, self._target.vmid)
        self._keeps_claim = False

    def run(self, planned: Run | None) -> None:
        request = self._request
        vmid = self._target.vmid
        self._outcome.readings.freeze()
        if request.role.gated and not self._gate:
            raise Refusal(
                Reason.CANNOT_VERIFY,
                "no gate has passed this container",
                ["verify and launch in one go with ", playbook("relaunch.yml", vmid=vmid, gpu_reset_live_jobs="fail")],
            )
        try:
            self._run = planned or plan_launch(self._observer, request)
            lock = records.acting(vmid, _LOCK_SECONDS, self._outcome.waiting)
            with contextlib.nullcontext() if request.check_mode else lock:
                has_started = self._start_unless_running()
            if has_started:
                self._follow()
        finally:
            if not (request.check_mode or self._keeps_claim):
                claims.drop(self._owner)
                self._outcome.readings.forget_claims()

    def _start_unless_running(self) -> bool:
        outcome = self._outcome
        run = self._run
        self._observer.forget()
        runs = records.of(self._target, may_write=not self._request.check_mode)
        earlier = self._earlier_self(runs)
        run.name = (
            earlier.name
            if earlier
            else run.name or naming.free_name(naming.name_in(run.recipe.command), [other.name for other in runs])
        )
        if earlier and not outcome.is_prediction and self._still_runs(earlier):
            return False
        seen = self._choose_cards(self._observer.observe())
        if self._request.check_mode:
            command = masked(run.recipe.command, run.recipe.secrets)
            outcome.predict(f"would launch {run.name} as {run.recipe.user} in {run.recipe.folder}: {command}")
            return False
        if seen.in_the_way:
            outcome.warn(f"the cards are in use already, by {listing(seen.in_the_way)}")
        run.given_cards = [card.uuid for card in seen.cards]
        run.created = time.time()
        return self._start(run)

    def _earlier_self(self, runs: Sequence[Run]) -> Run | None:
        """Return the run whose place this one takes. Another launch may have made it since the plan."""
        if self._run.name:
            return next((run for run in runs if run.name == self._run.name), None)
        chosen = [card.uuid for card in self._observer.observe().cards] if self._request.cards.gpus else []
        return naming.same_run(self._run.recipe, chosen, runs)

    def _still_runs(self, earlier: Run) -> bool:
        """Tell whether the earlier run is this one, and is alive. End what a dead one has left."""
        if not members.is_alive(earlier, members.boot_of(self._target)):
            return False
        self._observer.learn_of_runs()
        (look,) = looking.look_at([earlier], self._target, self._request, self._observer)
        if look.standing.state not in (RunState.RUNNING, RunState.PAUSED, RunState.STUCK) or (
            look.groups.jobs and not look.live_jobs
        ):
            self._end_leftovers(earlier)
            return False
        require_name_will_be_free(self._run, self._target, ())
        if self._request.role.together is not None:
            stop = playbook("gpu_runs.yml", vmid="all", gpu_run=earlier.name, gpu_run_state=STOPPED)
            raise Refusal(Reason.BUSY, f"the run {earlier.name} is still running there", ["stop it first with ", stop])
        launch = starting.launch_row(earlier, "already_running", self._observer.latest)
        self._outcome.add({"launch": launch, "cuda_visible_devices": ",".join(earlier.given_cards)})
        return True

    def _choose_cards(self, seen: Observation) -> Observation:
        """Narrow the observation to the run's own cards, or else to its passed or claimed cards, if it has any."""
        passed = self._gate["cards"].split(",") if self._gate else claims.held_by(seen.claims, self._owner)
        wanted = set(self._run.given_cards or passed) or {card.uuid for card in seen.cards}
        cards = [card for card in seen.cards if card.uuid in wanted]
        if not cards or len(cards) < len(wanted):
            advice: Advice = ["run ", playbook("prelaunch.yml", vmid=self._target.vmid), " again"]
            raise Refusal(Reason.GPU_UNHEALTHY, "a card that it was to get is not there", advice)
        seen = self._observer.narrow({card.minor for card in self._without_kept(cards, seen)})
        if refusal := (None if self._outcome.is_prediction else choice.claimed(seen, self._owner)) or unreadable(seen):
            raise refusal
        return seen

    def _without_kept(self, cards: list[Card], seen: Observation) -> list[Card]:
        """Leave out the cards of kept jobs, unless they were asked for or there is no other."""
        if self._run.given_cards or self._request.cards.gpus:
            return cards
        return [card for card in cards if not (seen.kept_on(card) or self._has_stayed(card.clients, seen))] or cards

    def _has_stayed(self, clients: Collection[int], seen: Observation) -> bool:
        """Tell whether a card that has passed a gate has a live job, which that gate has then kept."""
        live = (holder.process.pid in clients for holder in seen.all_holders if holder.live)
        return bool(self._gate) and not self._outcome.is_prediction and any(live)

    def _start(self, run: Run) -> bool:
        """Start the run, and return True. Of a part of a run on several machines, only write the record."""
        target = self._target
        request = self._request
        outcome = self._outcome
        run.together = (request.role.together or {}).get(key_of(run.vmid))
        if run.together:
            self._prepare_part(run)
            return False
        aftermath.after_launch(run, target, request, outcome)
        starting.start(run, self._observer, outcome, self._owner, request.checks.claim_seconds)
        telling.write_down_launch(run, outcome.asked_by)
        return True

    def _prepare_part(self, run: Run) -> None:
        run.attempt = Attempt(number=0, started=run.created)
        run.unwant(run.created)
        records.replace_with(run)
        self._keeps_claim = True
        (look,) = looking.look_at([run], self._target, self._request, None)
        self._outcome.add({"runs": [run_rows.row(look)]})
        self._outcome.handover.runs = {run.name: vars(run_rows.facts(look))}

    def _follow(self) -> None:
        request = self._request
        follower = starting.Follower(
            self._run, self._observer, self._outcome, request.launch.wait, request.checks.claim_seconds
        )
        starting.follow([follower])
        if follower.failure:
            raise follower.failure
