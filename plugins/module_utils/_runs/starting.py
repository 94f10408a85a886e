# SPDX-License-Identifier: GPL-3.0-or-later
"""Starting one attempt of a run, and following it until it has taken its cards."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._claims import claims
from .._jobs.recipients import members_to_end
from .._linux import caller
from .._linux.clock import Deadline, uptime
from .._model.cards import Claim, ClaimingRun, ClaimOwner
from .._model.errors import Reason, Refusal
from .._model.inputs import MAX_SECONDS
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import is_passive, service_of
from .._model.row_types import LaunchRow, Pids
from .._model.text import masked
from .._observation.observer import Observer
from .._outcome import rows
from .._outcome.outcome import Outcome
from . import keeper, looking, members, records, rehearsal, rendezvous
from .activities import groups_of
from .endings import Exit, in_words, signal_name
from .record import Run

_STEADY_SECONDS = 5
_LOOK_SECONDS = 0.25
_MOST_EARLIER_ATTEMPTS = 50


def start(run: Run, observer: Observer, outcome: Outcome, owner: ClaimOwner, claim_seconds: float) -> None:
    """Start the run's attempt, and pass the claims on the cards that it needs from `owner` to the run."""
    target = observer.target
    attempt = run.attempt
    cards = [card for card in (*observer.latest.cards, *observer.latest.other_cards) if card.uuid in run.cards]
    tools = rehearsal.rehearse(target, run.recipe, sorted(card.minor for card in cards))
    run.sharers = looking.sharers_on(cards, run.name, observer.latest) or run.sharers
    run.container_birth = members.birth_of(target)
    attempt.boot = members.boot_of(target)
    attempt.log = rehearsal.new_log(run.recipe)
    attempt.started = time.time()
    attempt.oom_kills = members.oom_kills(run.vmid)
    del run.earlier[:-_MOST_EARLIER_ATTEMPTS]
    caller.require_present()
    if moved_to := keeper.set_log_aside(target, run):
        outcome.note("log", f"the earlier log is now {moved_to}")
        _follow_log(run, moved_to)
    keeper.start(target, run, tools, _variables(run))
    outcome.acted("launched")
    holder = ClaimingRun(run.name, attempt.listener[0], attempt.listener[1], attempt.cgroup)
    now = uptime()
    with claims.editing() as claim_of:
        for card in cards:
            claim_of[card.uuid] = Claim(
                owner, now + MAX_SECONDS, now, sorted(card.clients), holder, now + claim_seconds
            )
    observer.learn_of_runs()


def _follow_log(run: Run, moved_to: str) -> None:
    """Let the record of the attempt before, and of its end, name the file that has its log now."""
    for earlier in (*run.earlier[-1:], *filter(None, [run.attempt.cause])):
        if earlier["log"] == run.attempt.log:
            earlier["log"] = moved_to


def _variables(run: Run) -> dict[str, str]:
    variables = {"GPU_LAUNCH_ATTEMPT": str(run.attempt.number)}
    if run.recipe.inherited is None:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(run.given_cards)
    if run.together:
        variables.update(rendezvous.variables_of(run.together, run.recipe.env))
    return variables


class Follower:
    """Follows one attempt until it has had a card for a while, has died, or has used up its time."""

    def __init__(self, run: Run, observer: Observer, outcome: Outcome, wait: float, claim_seconds: float) -> None:
        self.run = run
        self.failure: Refusal | None = None
        self.is_over = False
        self.is_loading = True
        self._observer = observer
        self._outcome = outcome
        self._claim_seconds = claim_seconds
        self._wait = wait
        self._deadline = Deadline(wait - (time.time() - run.attempt.started))
        self._steady: Deadline | None = None
        if wait:
            outcome.waiting(f"waiting up to {wait:g} s for {run.name} to take a card; its log is {run.attempt.log}")

    def look(self) -> None:
        run = self.run
        seen = self._observer.observe()
        own = [process for process in seen.members if process.run == run.name]
        groups = groups_of(run.name, own, seen)
        exit = records.exit_of(run)
        looking.learn(run, groups, exit, seen)
        has_a_card = any(looking.has_a_context(job, seen) for job in groups.jobs)
        self._steady = (self._steady or Deadline(_STEADY_SECONDS)) if has_a_card else None
        if self._has_died(exit, own):
            self._end("exited", seen, self._death(exit, seen))
        elif self._steady and self._steady.passed:
            self._excuse(exit, own)
            self._renew_spare_claims()
            self._end("running", seen, None)
        elif self._deadline.passed and not self._steady:
            self._end("starting", seen, self._slowness(seen))

    def _has_died(self, exit: Exit, own: Sequence[Process]) -> bool:
        """Tell whether the run is over. A line may put its job in the background, and a helper may fail beside it."""
        if exit.status is None:
            return not (own or exit.awaited)
        others = [process for process in own if not (is_passive(process) or service_of(process) or process.dying)]
        return not others if exit.deciding_status(()) else not own

    def _excuse(self, exit: Exit, own: Sequence[Process]) -> None:
        """Take whatever has ended beside the training, while that settled on its card, for a helper."""
        living = {(process.inner_pids or (process.pid,))[0] for process in own}
        self.run.attempt.excused = exit.names_of_ended(living)
        if status := exit.deciding_status(()):
            self._outcome.warn(
                f"a helper of {self.run.name} {in_words(exit, status)}, and the training goes on without it"
            )

    def _renew_spare_claims(self) -> None:
        with claims.editing() as claim_of:
            for uuid, claim in claim_of.items():
                if claim.run and claim.run.name == self.run.name and claim.owner.vmid == self.run.vmid:
                    claim_of[uuid] = claim._replace(
                        until=uptime() + self._claim_seconds, spare_until=uptime() + self._claim_seconds
                    )

    def _slowness(self, seen: Observation) -> Refusal:
        return Refusal(
            Reason.LAUNCH_FAILED,
            f"the run has taken no card within {self._wait:g} s, and is left running",
            f"{seen.vantage.command('tail', self.run.attempt.log)}; if it is only slow, raise gpu_launch_wait",
            looking.log_tail(self._observer.target, self.run),
        )

    def _death(self, exit: Exit, seen: Observation) -> Refusal:
        message = f"the run {in_words(exit, exit.deciding_status(()))}"
        log = self.run.attempt.output or self.run.attempt.log
        return Refusal(
            Reason.LAUNCH_FAILED,
            message,
            seen.vantage.command("cat", log),
            looking.log_tail(self._observer.target, self.run),
        )

    def _end(self, state: str, seen: Observation, failure: Refusal | None) -> None:
        self.is_over = True
        self.is_loading = state == "starting"
        self.failure = failure
        looking.remember(self.run)
        launch = launch_row(self.run, state, seen)
        if failure and state == "exited":
            status = records.exit_of(self.run).deciding_status(())
            launch.update({"exit_status": status, "signal": signal_name(status), "log_tail": list(failure.details)})
        self._outcome.add({"launch": launch, "cuda_visible_devices": ",".join(self.run.given_cards)})


def follow(followers: Sequence[Follower], seconds: float = float("inf")) -> None:
    """Follow all these attempts at once, until each is over or the time is up."""
    deadline = Deadline(seconds)
    while (waiting := [follower for follower in followers if not follower.is_over]) and not deadline.passed:
        time.sleep(_LOOK_SECONDS)
        caller.require_present()
        for follower in waiting:
            follower.look()


def launch_row(run: Run, state: str, seen: Observation) -> LaunchRow:
    jobs = [rows.job(job, seen) for job in seen.jobs if job.first.run == run.name]
    programs = sorted(members_to_end(seen, [run.name]), key=lambda process: (process.start, process.pid))
    no_pids: Pids = {"node_pid": None, "container_pid": None}
    pids = jobs[0]["pids"][0] if jobs else rows.pids(programs[0], seen) if programs else no_pids
    launch: LaunchRow = {
        "name": run.name,
        "state": state,
        "command": masked(run.recipe.command, run.recipe.secrets),
        "user": run.recipe.user,
        "log": run.attempt.log,
        "node_pid": pids["node_pid"],
        "container_pid": pids["container_pid"],
        "gpus": sorted({index for job in jobs for index in job["gpus"]}),
        "used_mib": sum(job["used_mib"] for job in jobs),
        "attempt": run.attempt.number,
    }
    if cause := run.attempt.cause:
        launch.update({"because": cause["why"], "where": cause["where"]})
    return launch
