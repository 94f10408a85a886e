# SPDX-License-Identifier: GPL-3.0-or-later
"""Starting a run, and seeing it take the cards."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection
from dataclasses import replace

from .._claims import claims
from .._gate import choice
from .._gate.verdict import unreadable
from .._linux import caller, procfs
from .._linux.clock import Deadline, uptime
from .._linux.reading import read_each
from .._model.advice import playbook
from .._model.cards import Card, Claim, ClaimingRun, ClaimOwner
from .._model.errors import Reason, Refusal, bad_input
from .._model.inputs import MAX_SECONDS
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import is_our_wrapper
from .._model.row_types import LaunchRow, Pids
from .._model.seam import PassedGate, key_of
from .._model.text import listing, masked
from .._observation.observer import Observer
from .._outcome import rows
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._runs import runs
from .._runs.runs import Exit, Run
from . import fate, following, keeper, rehearsal, same

_STEADY_SECONDS = 5
_LOOK_SECONDS = 0.25


def plan(observer: Observer, request: Request) -> Run:
    """Return the run that is asked for. Refuse all that can be known to stand against it."""
    target, options, seen = observer.target, request.launch, observer.observe()
    if options.same and (options.command or options.chdir or request.checks.need_gpus):
        raise bad_input("gpu_launch_same excludes gpu_launch_command, gpu_launch_chdir and gpu_reset_need_gpus")
    if options.same:
        job = same.the_job(seen)
        recipe = rehearsal.with_options(same.recipe_of(job, seen, target), options)
        cards = [card.uuid for card in seen.cards_of(job)]
    else:
        recipe, cards = rehearsal.recipe_of(target, options), []
    rehearsal.rehearse(target, recipe, sorted(seen.minors))
    earlier = runs.load(target.vmid, recipe.mark) if options.same else None
    if earlier:
        cards = earlier.cards
    return Run(
        target.vmid,
        recipe,
        cards=cards,
        retries=earlier.retries if earlier and options.retries is None else options.retries,
    )


class Launch:
    """The launch of one planned run. If that names no cards, it gets those that its gate has passed."""

    def __init__(self, observer: Observer, outcome: Outcome, request: Request) -> None:
        self._target, self._observer, self._outcome, self._request = observer.target, observer, outcome, request
        passed = outcome.findings.get("cuda_visible_devices")
        self._gate = PassedGate(cards=passed, claim="") if passed else request.role.gates.get(key_of(self._target.vmid))
        self._owner = ClaimOwner(
            (self._gate["claim"] if self._gate else "") or request.checks.claim or "", self._target.vmid
        )

    def run(self, planned: Run | None) -> None:
        self._outcome.readings.freeze()
        if self._request.role.gated and not self._gate:
            raise Refusal(
                Reason.CANNOT_VERIFY,
                "no gate has passed this container",
                ["first run ", playbook("prelaunch.yml", vmid=self._target.vmid)],
            )
        try:
            self._run = replace(planned or plan(self._observer, self._request))
            with contextlib.nullcontext() if self._request.check_mode else runs.locked(self._target.vmid):
                started = self._start_unless_running()
            if started:
                self._follow()
        finally:
            if not self._request.check_mode:
                claims.drop(self._owner)
                self._outcome.readings.forget_claims()

    def _start_unless_running(self) -> bool:
        outcome, recipe = self._outcome, self._run.recipe
        self._observer.forget()
        seen, earlier = self._observer.observe(), runs.load(self._target.vmid, recipe.mark)
        if not outcome.is_prediction and self._still_runs(seen, earlier):
            self._run = earlier or self._run
            self._tell("already_running", seen)
            return False
        seen = self._choose_cards(seen)
        if self._request.check_mode:
            outcome.predict(
                f"would launch as {recipe.user} in {recipe.folder}: {masked(recipe.command, recipe.secrets)}"
            )
            return False
        if seen.in_the_way:
            outcome.warn(f"the cards are in use already, by {listing(seen.in_the_way)}")
        self._start(seen)
        return True

    def _still_runs(self, seen: Observation, earlier: Run | None) -> bool:
        jobs = following.jobs_of(self._run.recipe, seen)
        if jobs:
            return any(job.live for job in jobs)
        return self._keeper(seen) is not None and not (earlier and earlier.ended_by)

    def _choose_cards(self, seen: Observation) -> Observation:
        """Narrow it to the run's own cards, or those that have passed or are claimed for it; else take all."""
        passed = self._gate["cards"].split(",") if self._gate else claims.held_by(seen.claims, self._owner)
        wanted = set(self._run.cards or passed) or {card.uuid for card in seen.cards}
        cards = [card for card in seen.cards if card.uuid in wanted]
        if not cards or len(cards) < len(wanted):
            raise Refusal(
                Reason.GPU_UNHEALTHY,
                "a card that it was to get is not there",
                ["run ", playbook("prelaunch.yml", vmid=self._target.vmid), " again"],
            )
        seen = self._observer.narrow({card.minor for card in self._without_kept(cards, seen)})
        if refusal := (None if self._outcome.is_prediction else choice.claimed(seen, self._owner)) or unreadable(seen):
            raise refusal
        return seen

    def _without_kept(self, cards: list[Card], seen: Observation) -> list[Card]:
        """Leave out the cards of kept jobs, unless they were asked for or there is no other."""
        if self._run.cards or self._request.cards.gpus:
            return cards
        return [card for card in cards if not (seen.kept_on(card) or self._has_stayed(card.clients, seen))] or cards

    def _has_stayed(self, clients: Collection[int], seen: Observation) -> bool:
        """Tell whether a card that has passed a gate has a live job, which that gate has then kept."""
        live = (holder.process.pid in clients for holder in seen.all_holders if holder.live)
        return bool(self._gate) and not self._outcome.is_prediction and any(live)

    def _start(self, seen: Observation) -> None:
        run, outcome, target = self._run, self._outcome, self._target
        tools = rehearsal.rehearse(target, run.recipe, sorted(seen.minors))
        run.cards, run.sharers = (
            [card.uuid for card in seen.cards],
            [pid for card in seen.cards for pid in card.clients],
        )
        run.boot, run.log, run.started = following.boot_of(target), rehearsal.new_log(run.recipe), time.time()
        variables = {"GPU_LAUNCH_ATTEMPT": str(run.attempt)}
        if run.recipe.inherited is None:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(run.cards)
        caller.require_present()
        if earlier := keeper.set_log_aside(target, run):
            outcome.note("log", f"the earlier run's log is now {earlier}")
        keeper.start(target, run, tools, variables)
        self._pass_claims_to_the_run(MAX_SECONDS)
        outcome.acted("launched")
        runs.drop_oldest(target.vmid)
        self._observer.learn_secrets()

    def _pass_claims_to_the_run(self, seconds: float, *, only_those_left: bool = False) -> None:
        """Hold its cards for as long as it lives, and at most so long. Each claim ends when its card is taken."""
        run = self._run
        holder = ClaimingRun(run.recipe.mark, *run.listener)
        with claims.editing() as standing:
            for uuid in run.cards:
                if not only_those_left or (uuid in standing and standing[uuid].run == holder):
                    standing[uuid] = Claim(self._owner, uptime() + seconds, uptime(), run.sharers, holder)

    def _follow(self) -> None:
        run, deadline = self._run, Deadline(self._request.launch.wait)
        self._outcome.waiting(f"waiting up to {deadline.seconds:g} s for the run to take a card; its log is {run.log}")
        steady: Deadline | None = None
        while True:
            time.sleep(_LOOK_SECONDS)
            caller.require_present()
            seen, exit = self._observer.observe(), run.exit()
            # A command may put its job in the background, and end well itself.
            if exit.status or not (exit.awaited or self._has_processes(seen)):
                raise self._death(exit, seen)
            pids = {owner.pid for job in following.jobs_of(run.recipe, seen) for owner in job.owners}
            has_a_card = any(pids & card.clients.keys() for card in (*seen.cards, *seen.other_cards))
            steady = (steady or Deadline(_STEADY_SECONDS)) if has_a_card else None
            if steady and steady.passed:
                self._pass_claims_to_the_run(self._request.checks.claim_seconds, only_those_left=True)
                return self._tell("running", seen)
            if deadline.passed and not steady:
                raise self._slowness(deadline, seen)

    def _slowness(self, deadline: Deadline, seen: Observation) -> Refusal:
        self._tell("starting", seen)
        return Refusal(
            Reason.LAUNCH_FAILED,
            f"the run has taken no card within {deadline.seconds:g} s, and is left running",
            f"{seen.vantage.command('tail', self._run.log)}; if it is only slow, raise gpu_launch_wait",
            following.log_tail(self._target, self._run),
        )

    def _death(self, exit: Exit, seen: Observation) -> Refusal:
        tail = following.log_tail(self._target, self._run)
        self._tell(
            "exited", seen, {"exit_status": exit.status, "signal": fate.signal_name(exit.status), "log_tail": tail}
        )
        message = f"the run {fate.how_it_ended(exit)}"
        return Refusal(Reason.LAUNCH_FAILED, message, seen.vantage.command("cat", self._run.log), tail)

    def _is_its_users(self, process: Process) -> bool:
        return procfs.uid(process.pid) == procfs.outer_uid(self._run.recipe.uid, self._target.id_map())

    def _keeper(self, seen: Observation) -> Process | None:
        keepers = (each for each in seen.members if is_our_wrapper(each) and each.argv[3] == self._run.recipe.mark)
        return next(filter(self._is_its_users, keepers), None)

    def _has_processes(self, seen: Observation) -> bool:
        new = {
            each.pid: each for each in seen.members if each.start >= self._run.listener[1] and self._is_its_users(each)
        }
        marks = read_each(new, lambda pid: procfs.environment(new[pid].thread).get(runs.MARK))[0]
        return self._run.recipe.mark in marks.values()

    def _tell(self, how: str, seen: Observation, more: LaunchRow | None = None) -> None:
        run, keeper = self._run, self._keeper(seen)
        jobs = [rows.job(job, seen) for job in following.jobs_of(run.recipe, seen)]
        pids = jobs[0]["pids"][0] if jobs else self._pids_below(keeper, seen)
        launch: LaunchRow = {
            "state": how,
            "command": masked(run.recipe.command, run.recipe.secrets),
            "user": run.recipe.user,
            "log": run.log or (keeper.argv[-1] if keeper else jobs[0]["log"] or ""),
            "node_pid": pids["node_pid"],
            "container_pid": pids["container_pid"],
            "gpus": sorted({index for job in jobs for index in job["gpus"]}),
            "used_mib": sum(job["used_mib"] for job in jobs),
            "attempt": run.attempt,
        }
        launch.update(more or {})
        self._outcome.add({"launch": launch})
        if run.cards:
            self._outcome.add({"cuda_visible_devices": ",".join(run.cards)})

    def _pids_below(self, keeper: Process | None, seen: Observation) -> Pids:
        first = next(iter(seen.processes.children(keeper) if keeper else ()), None)
        if first is None:
            return {"node_pid": None, "container_pid": None}
        return rows.pids(replace(first, inner_pids=tuple(procfs.namespace_pids(first.pid)[1:])), seen)
