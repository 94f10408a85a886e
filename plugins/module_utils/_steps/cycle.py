# SPDX-License-Identifier: GPL-3.0-or-later
"""Observe, decide, act, and again, until the cards are verified or there is a reason to stop."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, cast

from .._core import decide
from .._core.decide import Past, Step
from .._core.errors import Reason, Refusal
from .._core.launchers import launcher_name
from .._core.model import Kind, Observation
from .._core.policy import Policy, doomed, doomed_starting, spared, victims
from .._core.selection import require_not_held
from .._core.text import listing
from .._proxmox import node_files
from .._system.clock import Deadline, ticks_at
from .journal import Journal
from .look import warn_of_unseen
from .site import Container, Site
from .target import Target
from .verify import observe_until, verify

if TYPE_CHECKING:
    from .release import Release
    from .restart import Restart

_RETAKE_WATCH_SECONDS = 1.0


def restart_of(site: Site, container: Container, lock: int | None) -> Restart:
    # Imported late, as most runs restart nothing.
    from .restart import Restart

    return Restart(site, container, cast(int, container.vmid), lock)  # without one, the policy forbids restarts


class Cycle:
    def __init__(self, target: Target, container: Container, lock: int | None) -> None:
        request = self._request = target.site.request
        self._target = target
        self._container = container
        self._outcome = target.outcome
        self._lock = lock
        self._deadline = Deadline(request["timeout"])
        confirmed = not request.from_controller("only_confirmed") or request.about(target.vmid, "confirmed")
        self._policy = Policy(
            live_jobs="fail" if request["live_jobs"] == "end" and not confirmed else request["live_jobs"],
            restart=request.options.get("restart", "never"),
            tolerance_mib=request["tolerance_mib"],
            spare_after=None if request.spare_after is None else ticks_at(request.spare_after),
            end_pattern=request.end_pattern,
        )

    def run(self, past: Past) -> None:
        seen = self._watch_for_retake() if past.restarted else self._target.observe()
        while True:
            if not self._outcome.plan and not decide.unreadable(seen):
                seen = self._target.settled(seen, self._deadline.within(self._request["release_wait"] + 2))
            if seen.unowned(self._policy.tolerance_mib):
                past = replace(past, sharers=self._target.sharers())
            step = decide.next_step(seen, self._policy, past)
            if step is Step.VERIFY:
                return self._verify(seen, past)
            if isinstance(step, Refusal):
                warn_of_unseen(self._target, seen)
                raise step
            act = {Step.RELEASE: self._release, Step.WAIT: self._wait, Step.RESTART: self._restart}[step]
            after = act(seen, past)
            if after is None:
                return None
            seen, past = after

    def _release(self, seen: Observation, past: Past) -> tuple[Observation, Past]:
        from .release import Release, record

        policy = self._policy
        if policy.restart == "always" and not spared(seen, policy):
            # A restart that cannot happen is refused before the job is ended for it.
            self._restarter().check(self._target.guest, self._deadline)
            seen = self._target.observe() if self._outcome.has_waited else seen
        release = Release(self._target, policy, self._deadline)
        record(self._target, seen, store=not self._request.check_mode)
        if self._request.check_mode:
            return self._predict_release(release, seen, past)
        release.run(seen)
        self._deadline = release.deadline
        return self._target.observe(), past.after_release(release.survivors)

    def _predict_release(self, release: Release, seen: Observation, past: Past) -> tuple[Observation, Past]:
        policy = self._policy
        owners, rest, last = victims(seen, policy)
        ending = doomed(seen, policy)
        self._outcome.facts["would_end"] = [process.pid for process in (*owners, *rest, *last)]
        self._outcome.facts["would_end_live"] = any(each.live for each in ending) or bool(doomed_starting(seen, policy))
        living = [process for process in (*owners, *rest) if not process.dying]
        if living:
            first = owners or living
            self._outcome.plan.append(f"would send SIGTERM to {listing(first)}, then end what is left of the job")
        elif not rest or release.is_stuck(rest):
            return seen, past.after_release(holder.process.key for holder in ending)
        else:
            self._outcome.plan.append(f"would wait for {listing(rest)} to finish exiting")
        return seen.without({holder.process.pid for holder in ending}), past.after_release()

    def _wait(self, seen: Observation, past: Past) -> tuple[Observation, Past] | None:
        jobs = listing(holder.process for holder in spared(seen, self._policy) if holder.kind is not Kind.WORKER)
        what = f"up to {self._request['timeout']:g} s for {jobs} to finish"
        if self._request.check_mode:
            self._outcome.plan.append(f"would wait {what}")
            return None
        self._outcome.waiting(f"waiting {what}")
        seen = observe_until(
            self._target,
            Deadline(self._request["timeout"]),
            lambda now: not any(holder.minors & now.minors for holder in spared(now, self._policy)),
        )
        self._deadline = Deadline(self._request["timeout"])
        return seen, replace(past, waited=True, releases=0)

    def _restart(self, seen: Observation, past: Past) -> tuple[Observation, Past] | None:
        from .release import record

        target, restart = self._target, self._restarter()
        if self._request.check_mode:
            restart.check(target.guest, self._deadline)
            restart.announce(seen)
            self._outcome.plan.append(f"would restart the container: {decide.restart_cause(seen, self._policy)}")
            return None
        with restart.turn(self._deadline):
            keep_shm = restart.check(target.guest, self._deadline)
            # The lock and the checks took time, in which a job may have started or the holder have gone.
            target.site.forget()
            seen = target.observe()
            require_not_held(target.vmid, node_files.config(target.vmid or 0).tags)
            if decide.next_step(seen, self._policy, past) is not Step.RESTART:
                return seen, past
            record(target, seen, store=True)
            restart.announce(seen)
            self._outcome.note("restart", decide.restart_cause(seen, self._policy))
            futile = {card.uuid: card.used_mib or 0 for card in seen.cards if card.used_mib}
            restart.run(target.guest, futile, self._deadline, keep_shm=keep_shm)
        target.reattach()
        restart.await_boot_command(target.guest, self._deadline)
        return self._watch_for_retake(), replace(past, restarted=True)

    def _watch_for_retake(self) -> Observation:
        """An enabled unit may take the card again a moment after the boot."""
        # In a playbook, the purge and the verification that follow fill the rest of that time.
        window = Deadline(_RETAKE_WATCH_SECONDS * (0.4 if self._request.from_controller("verified_later") else 1))
        seen = observe_until(self._target, window, lambda now: bool(now.ours))
        self._remember_futile(seen)
        commands = self._outcome.first_commands()
        again = next((process for process in seen.members if process.argv and process.argv in commands), None)
        if again and not seen.ours:
            raise Refusal(
                Reason.RESPAWNING,
                f"the boot started the job again as {again}, through {launcher_name(again, seen.processes)}",
                decide.STOP_LAUNCHER,
            )
        return seen

    def _remember_futile(self, seen: Observation) -> None:
        """Keep only the memory that the restart left, so that no later run restarts for it."""
        journal = Journal.load(seen.vmid or 0)
        left = {card.uuid: card.used_mib or 0 for card in seen.unowned(self._policy.tolerance_mib)}
        judged = {card.uuid for card in seen.cards}
        journal.futile = {**{uuid: mib for uuid, mib in journal.futile.items() if uuid not in judged}, **left}
        if journal.futile:
            journal.save()
        else:
            journal.discard()

    def _verify(self, seen: Observation, past: Past) -> None:
        if self._outcome.plan:
            return
        if self._lock is not None and (past.futile or past.restarted):
            self._remember_futile(seen)
        warn_of_unseen(self._target, seen)
        verify(self._target, seen, Deadline(self._request["ready_wait"]))

    def _restarter(self) -> Restart:
        return restart_of(self._target.site, self._container, self._lock)
