# SPDX-License-Identifier: GPL-3.0-or-later
"""The loop of a reset: observe, decide and act, until the cards are verified or there is a reason to stop."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from .._gate import choice
from .._gate.gate import Gate
from .._gate.memory_verdict import unreadable
from .._gate.verification import Verification, require_no_copy, warn_of_unseen
from .._history import idling
from .._history.recorder import Recorder
from .._jobs.policy import Policy, cpu_work, importing, importing_to_end, jobs_to_end, spared
from .._jobs.recipients import Recipients, members_to_end
from .._linux.clock import Deadline, ticks_at
from .._model.errors import Reason, Refusal
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.seam import key_of
from .._model.selectors import Selector
from .._model.text import listing
from .._observation.arrivals import await_arrivals, young
from .._observation.observer import Observer
from .._observation.sensors import Sensors
from .._outcome.outcome import Outcome
from .._release.release import Release
from .._release.signaller import MOST_STRETCH, Signaller, let_save
from .._request.request import Request
from .._restart.carry import Carry
from .._restart.restart import Restart
from . import decide
from .decide import Attempts, Step

_RETAKE_WATCH_SECONDS = 1.0

Next = tuple[Observation, Attempts]


class ResetLoop:
    """The reset of one machine. `restart` is None for a machine that is not seen from its node."""

    def __init__(
        self,
        observer: Observer,
        outcome: Outcome,
        request: Request,
        sensors: Sensors,
        restart: Restart | None,
        replaces_run: str = "",
    ) -> None:
        self._observer = observer
        self._outcome = outcome
        self._restart = restart
        self._options = request.release
        self._checks = request.checks
        self._check_mode = request.check_mode
        self._verified_later = bool(request.then)
        self._would_end = sensors.would_end
        self._deadline = Deadline(request.release.timeout)
        self._watched: set[tuple[int, int]] = set()
        self._unmatched: list[Selector] = []
        self._gate = Gate(observer, outcome, request.checks)
        self._policy = policy_for(request, observer, replaces_run)
        self._role = request.role

    def run(self, tried: Attempts) -> None:
        with self._gate.or_no_claim():
            seen = self._watch_for_retake() if tried.restarted else self._observer.observe()
            self._check_selectors(seen)
            state: Next | None = seen, tried
            while state:
                state = self._take_step(*state)

    def _check_selectors(self, seen: Observation) -> None:
        keeping = self._policy.keeping
        outcome = self._outcome
        loading = importing(seen)
        self._unmatched = keeping.unmatched_keep(seen, loading)
        # After an earlier step has acted, what the items named may have gone.
        if outcome.action == "none" and not outcome.handover.acted:
            for warning in keeping.warnings(seen, loading):
                outcome.warn(warning)

    def _take_step(self, seen: Observation, tried: Attempts) -> Next | None:
        """Decide on one step and take it. Return what is known afterwards, or None if the reset is over."""
        if not self._outcome.is_prediction:
            seen = self._look_closer(seen, tried)
        self._note_idle_jobs(seen)
        if seen.unowned(self._policy.tolerance_mib):
            tried = replace(tried, sharers=self._observer.sharers())
        step = self._next_step(seen, tried)
        if step in (Step.RELEASE, Step.RESTART) and self._policy.restart != "always":
            for job in jobs_to_end(seen, self._policy):
                if job.has_init:
                    self._require_restart().require_no_return(job)
        if self._wait_for_importing_runs(seen, step):
            return self._observer.observe(), tried
        if isinstance(step, Refusal):
            warn_of_unseen(self._outcome, seen)
            raise step
        act = {
            Step.RELEASE: self._release,
            Step.WAIT: self._wait,
            Step.RESTART: self._reboot,
            Step.VERIFY: self._verify,
        }
        return act[step](seen, tried)

    def _look_closer(self, seen: Observation, tried: Attempts) -> Observation:
        """Give memory without a holder time to go, and find each job's state."""
        is_known_to_stay = not tried.restarted and decide.restart_left_as_much(
            seen.unowned(self._policy.tolerance_mib), tried
        )
        has_enough = self._checks.need_gpus and self._gate.refusal(seen) is None
        if not (is_known_to_stay or has_enough or unreadable(seen)):
            seen = self._observer.settled(seen, min(self._options.release_wait, self._deadline.left))
        return self._observer.diagnosed(seen)

    def _note_idle_jobs(self, seen: Observation) -> None:
        """Prepare the notices about unused cards.

        Where the controller's count has found no job to end now, a later reset may still end one.
        """
        if self._role.notifies and self._role.orders is None:
            ends_idle = self._options.live_jobs == "end_idle" and not self._checks.need_gpus
            policy = replace(self._policy, live_jobs="end_idle") if ends_idle else self._policy
            self._outcome.notices = idling.in_a_reset(seen, policy, self._role.playbook)

    def _next_step(self, seen: Observation, tried: Attempts) -> Step | Refusal:
        return decide.next_step_among_claims(seen, self._policy, tried, self._gate.owner, self._checks.need_gpus)

    def _require_restart(self) -> Restart:
        if self._restart is None:
            message = "only a restart can end the job, and a machine cannot restart itself"
            raise Refusal(Reason.RESTART_NEEDED, message, "restart the container")
        return self._restart

    def _require_no_slip(self, seen: Observation, jobs: Sequence[Job], others: Sequence[Process]) -> None:
        """Refuse to end live work that an item of `keep` may have meant. `others` are programs without a card."""
        if self._unmatched and (others or any(job.live and not job.is_hung for job in jobs)):
            raise self._policy.keeping.refusal(self._unmatched, others, seen)

    def _unwatched(self, seen: Observation) -> list[Process]:
        arriving = young(choice.usable(seen, self._gate.owner), self._observer)
        return [process for process in arriving if process.key not in self._watched]

    def _wait_for_importing_runs(self, seen: Observation, step: Step | Refusal) -> bool:
        """Wait up to two minutes for runs that have loaded CUDA but have no card yet.

        Return True if we have waited, as the caller must then observe again. Raise a BUSY refusal if such a run is
        still working when a restart is due.
        """
        predicts = step is Step.RELEASE and self._check_mode  # check mode does not look again after that step
        if self._outcome.is_prediction or not (predicts or step in (Step.VERIFY, Step.RESTART)):
            return False
        arriving = self._unwatched(seen)
        restarts = step is Step.RESTART
        if not arriving:
            return False
        overdue = bool(self._watched) and self._deadline.passed  # new runs keep coming
        working = arriving if overdue else await_arrivals(seen, self._observer, self._outcome, kept_too=restarts)
        if working and (overdue or restarts):
            raise Refusal(Reason.BUSY, f"{listing(working)} has just started, and may yet take a card", "run again")
        if working is not None:
            self._watched.update(process.key for process in arriving)
        return True

    def _release(self, seen: Observation, tried: Attempts) -> Next:
        policy = self._policy
        observer = self._observer
        outcome = self._outcome
        if policy.restart == "always" and not spared(seen, policy):
            # A restart that cannot happen is refused before the job is ended for it.
            self._require_restart().check(self._deadline)
            if outcome.has_waited:
                seen = observer.observe()
            self._require_no_slip(seen, [], cpu_work(seen))
        release = Release(observer, outcome, policy, self._options, seen)
        starting = release.recipients.runs - {job.first.run for job in release.recipients.jobs}
        cardless = [*importing_to_end(seen, policy), *members_to_end(seen, starting)]
        self._hand_over(release.recipients.jobs, others=bool(cardless))
        self._require_no_slip(seen, jobs_to_end(seen, policy), cardless)
        release.announce()
        Recorder(observer, outcome).gather_evidence(seen)
        if self._check_mode:
            return self._predict_release(release, seen, tried)
        tried = tried.before_release(release.recipients.jobs, importing(seen))
        try:
            release.run(self._deadline)
        except Refusal:
            observer.observe()  # the row must show the cards as the signals have left them
            raise
        if release.had_grace:
            self._deadline = Deadline(self._options.timeout)
        return observer.observe(), tried.after_release(release.survivors)

    def _hand_over(self, jobs: Sequence[Job], *, others: bool = False) -> None:
        """Tell the controller's count what kind of live work is about to be ended."""
        handover = self._outcome.handover
        live = [job for job in jobs if job.live]
        if self._policy.live_jobs == "end":
            handover.ends_live_job |= bool(live) or others
        else:
            handover.ends_hung_job |= any(job.is_hung for job in live)
            handover.ends_idle_job |= any(not job.is_hung for job in live)

    def _predict_release(self, release: Release, seen: Observation, tried: Attempts) -> Next:
        """Say what the release would do, and return the observation as it would be afterwards."""
        chosen = release.recipients
        outcome = self._outcome
        holders = [holder.process for job in chosen.jobs for holder in job.holders]
        outcome.handover.would_end = [process.pid for process in chosen.processes]
        if signalled := _first_to_be_signalled(chosen):
            outcome.predict(f"would send SIGTERM to {listing(signalled)}, then end what is left of the job")
        elif chosen.rest and release.watch_for_stuck(chosen.rest):
            return seen, tried.after_release(process.key for process in holders)
        elif chosen.rest:
            outcome.predict(f"would wait for {listing(chosen.rest)} to finish exiting")
        for stop in outcome.story()["stops"]:
            outcome.predict(f"would stop {stop['program']} of {stop['manager']}")
        gone = {process.pid for process in (*holders, *chosen.rest, *chosen.starters, *chosen.companions)}
        self._would_end |= gone
        return _without_runs_claims(seen, chosen.processes).without(gone), tried.after_release()

    def _wait(self, seen: Observation, tried: Attempts) -> Next | None:
        def in_the_way(now: Observation) -> list[Job]:
            return [job for job, _why, _cure in spared(now, self._policy) if job.minors & now.minors and not job.kept]

        def is_over(now: Observation) -> bool:
            if self._checks.need_gpus:
                return self._next_step(now, tried) is not Step.WAIT
            return not in_the_way(now) and not choice.claimed(now, self._gate.owner)

        jobs = [] if self._checks.need_gpus else in_the_way(seen)
        what = f"up to {self._options.timeout:g} s for " + (f"{listing(jobs)} to finish" if jobs else "free cards")
        if self._check_mode:
            self._outcome.predict(f"would wait {what}")
            return None
        self._outcome.waiting(f"waiting {what}")
        seen = self._observer.observe_until(Deadline(self._options.timeout), is_over)
        self._deadline = Deadline(self._options.timeout)
        return seen, replace(tried, waited=True, releases=0)

    def _reboot(self, seen: Observation, tried: Attempts) -> Next | None:
        observer = self._observer
        restart = self._require_restart()
        self._hand_over([job for job in seen.jobs if job.has_init])
        self._require_no_slip(seen, seen.jobs, cpu_work(seen))
        if self._check_mode:
            restart.check(self._deadline)
            restart.announce(seen)
            self._would_end |= {process.pid for process in seen.members}
            self._outcome.predict(f"would restart the container: {decide.restart_cause(seen, self._policy)}")
            return None
        with restart.node_restart_lock(self._deadline):
            carry = restart.check(self._deadline)
            self._await_last_checkpoints(seen)
            # The lock and the checks took time, in which a job may have started or the holder have gone.
            observer.forget()
            seen = observer.observe()
            observer.target.require_not_held()
            if self._unwatched(seen) or self._next_step(seen, tried) is not Step.RESTART:
                return seen, tried
            self._run_restart(restart, seen, carry)
        observer.reattach()
        restart.await_boot_command(self._deadline)
        return self._watch_for_retake(), replace(tried, restarted=True)

    def _await_last_checkpoints(self, seen: Observation) -> None:
        """Wait for the checkpoints that are being written, without spending the reset's own time.

        Programs without a card end with the container, and may be saving too.
        """
        left = self._deadline.left
        savers = [process for job in seen.jobs if job.live for process in job.processes]
        with contextlib.closing(
            Signaller(self._observer, self._outcome, self._options.grace, lambda _: None)
        ) as signaller:
            signaller.prepare_for_stop([*cpu_work(seen), *savers])
        self._deadline = Deadline(left)

    def _run_restart(self, restart: Restart, seen: Observation, carry: Carry) -> None:
        cause = decide.restart_cause(seen, self._policy)
        grace = self._options.grace
        Recorder(self._observer, self._outcome).before_restart(seen, cause)
        restart.announce(seen)
        self._outcome.note("restart", cause)
        savers = [owner for job in seen.jobs if job.has_init for owner in job.owners]
        if savers:
            self._deadline = Deadline(self._options.timeout + MOST_STRETCH * grace)
        save = partial(let_save, self._observer, savers, grace) if savers else None
        restart.run({card.uuid: card.used_mib for card in seen.cards if card.used_mib}, self._deadline, save, carry)

    def _watch_for_retake(self) -> Observation:
        """Observe for a moment after a boot, as an enabled unit may take the card again.

        Raise RESPAWNING if the boot has started the job again and that job has no card yet.
        """
        # A later verification has a watch of its own.
        window = Deadline(0 if self._verified_later else _RETAKE_WATCH_SECONDS)
        seen = self._observer.observe_until(window, lambda now: bool(now.ours))
        if self._restart:
            self._restart.remember_memory_left(seen, self._policy.tolerance_mib)
        if not seen.ours:
            require_no_copy(seen, self._outcome)
        return seen

    def _verify(self, seen: Observation, tried: Attempts) -> None:
        if self._outcome.is_prediction:
            return
        if self._restart and not self._check_mode and (tried.mib_left_by_restart or tried.restarted):
            self._restart.remember_memory_left(seen, self._policy.tolerance_mib)
        if self._restart:
            self._restart.require_files_back()
        wait = self._deadline.within(self._deadline.left if self._options.live_jobs == "wait" else 0)
        # The checks inside the container are slow, so only the last verification runs them.
        Verification(self._observer, self._outcome, self._checks).run(
            seen, Deadline(self._options.ready_wait), wait, from_outside_only=self._verified_later
        )


def _first_to_be_signalled(chosen: Recipients) -> list[Process]:
    """Return the processes that would get the first SIGTERM, or none if all of them are dying already."""
    cardless = [] if chosen.jobs else [*chosen.starters, *chosen.companions]
    living = [process for process in (*chosen.owners, *chosen.rest, *cardless) if not process.dying]
    return (chosen.owners or living) if living else []


def _without_runs_claims(seen: Observation, ended: Sequence[Process]) -> Observation:
    """Return the observation without the claims of the runs to which the `ended` processes belong."""
    runs = {process.run for process in ended}
    return replace(
        seen, claims={uuid: claim for uuid, claim in seen.claims.items() if not (claim.run and claim.run.name in runs)}
    )


def policy_for(request: Request, observer: Observer, replaces_run: str) -> Policy:
    options = request.release
    role = request.role
    target = observer.target
    live_jobs = options.live_jobs or "end"
    is_uncounted = role.confirmed is not None and key_of(target.vmid) not in role.confirmed
    # No live job is ended if the controller's count has not confirmed it, or if the caller needs only some cards.
    if live_jobs != "wait" and (is_uncounted or request.checks.need_gpus):
        live_jobs = "fail"
    return Policy(
        live_jobs=live_jobs,
        restart=request.restart.restart,
        tolerance_mib=observer.tolerance_mib,
        spare_after=None if options.spare_newer_than is None else ticks_at(options.spare_newer_than),
        end_pattern=options.end_pattern,
        keeping=observer.keeping,
        idle_after=options.idle_after,
        replaces_run=replaces_run,
        lets_save=options.grace > 0,
        may_be_held=options.live_jobs != "end" and not role.hold_was_read and target.vantage.hides_node,
    )
