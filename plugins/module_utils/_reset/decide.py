# SPDX-License-Identifier: GPL-3.0-or-later
"""The next step of a reset, or its refusal. These are pure functions of an observation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from .._gate import choice
from .._gate.fitness import health_refusal
from .._gate.memory_verdict import (
    STOP_LAUNCHER,
    beside_kept,
    floor_advice,
    foreign_use,
    live_in_the_way,
    no_owner,
    respawning,
    unreadable,
)
from .._jobs.holders import may_have_imported
from .._jobs.policy import Policy, Spared, importing_to_end, jobs_to_end, spared
from .._jobs.recipients import whole_runs
from .._model.advice import extra_vars
from .._model.cards import Card, ClaimOwner
from .._model.errors import Reason, Refusal
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import launcher_name
from .._model.text import listing

_MOST_RELEASES = 3
_RESET_ADVICE = "stop everything that uses the card and run `nvidia-smi --gpu-reset -i {index}`, or reboot the node"


class Step(Enum):
    """What a reset does next."""

    RELEASE = "release"
    WAIT = "wait"
    RESTART = "restart"
    VERIFY = "verify"


@dataclass(frozen=True)
class Attempts:
    """What has been tried, and what is known beyond the observation."""

    releases: int = 0
    survivors: frozenset[tuple[int, int]] = frozenset()  # holders that outlasted SIGKILL
    foreseen: frozenset[tuple[int, int]] = frozenset()  # the keys of what was importing before the first signal
    commands: frozenset[tuple[str, ...]] = frozenset()  # the command lines of the jobs that were ended
    waited: bool = False
    restarted: bool = False
    mib_left_by_restart: Mapping[str, int] = field(default_factory=dict)  # MiB by UUID that a restart did not clear
    sharers: Mapping[int, Sequence[int]] = field(default_factory=dict)  # other running containers, by minor

    def before_release(self, jobs: Sequence[Job], importing: Sequence[Process]) -> Attempts:
        foreseen = self.foreseen if self.releases else frozenset(process.key for process in importing)
        commands = (process.argv for job in jobs for process in job.processes if process.argv)
        return replace(self, foreseen=foreseen, commands=self.commands.union(commands))

    def after_release(self, survivors: Iterable[tuple[int, int]] = ()) -> Attempts:
        return replace(self, releases=self.releases + 1, survivors=self.survivors.union(survivors))


def next_step(seen: Observation, policy: Policy, tried: Attempts) -> Step | Refusal:
    """Return the reset's next step, or the refusal with which it ends."""
    if blind := unreadable(seen):
        return blind
    if tried.restarted:
        return _after_restart(seen, policy) or Step.VERIFY
    if _signals_may_help(seen, policy, tried):
        return Step.RELEASE
    wants_restart = bool(jobs_to_end(seen, policy) or seen.unowned(policy.tolerance_mib)) or policy.restart == "always"
    if obstacle := _live_obstacle(seen, policy, tried, wants_restart=wants_restart):
        return obstacle
    if seen.foreign:
        return foreign_use(seen)
    if not wants_restart:
        return Step.VERIFY
    return health_refusal(seen) or _restart_refusal(seen, policy, tried) or Step.RESTART


def next_step_among_claims(
    seen: Observation, policy: Policy, tried: Attempts, owner: ClaimOwner | None, need: int | None
) -> Step | Refusal:
    """Return the next step where others may have claimed cards, or where the caller needs only some."""
    if _signals_may_help(seen, policy, tried) and _is_claimed_only_by_own_runs(seen, owner):
        return unreadable(seen) or Step.RELEASE  # the claims of those runs end with them
    step = _next_step_for_some(seen, policy, tried, owner, need) if need else choice.claimed(seen, owner)
    if step is None:
        return next_step(seen, policy, tried)
    passes = isinstance(step, Refusal) and step.reason in (Reason.BUSY, Reason.CLAIMED)
    return Step.WAIT if passes and policy.live_jobs == "wait" and not tried.waited else step


def _is_claimed_only_by_own_runs(seen: Observation, owner: ClaimOwner | None) -> bool:
    claims = [seen.claims[card.uuid] for card in choice.claimed_by_others(seen, owner)]
    return bool(claims) and all(claim.run and claim.owner.vmid == seen.vmid for claim in claims)


def _next_step_for_some(
    seen: Observation, policy: Policy, tried: Attempts, owner: ClaimOwner | None, need: int
) -> Step | Refusal:
    """Return the next step for a caller that needs only `need` of the cards."""
    usable = choice.usable(seen, owner)
    shortage = choice.shortage(seen, policy.tolerance_mib, owner, need)
    step = next_step(usable, policy, tried) if usable.cards else None
    restart_helps = (
        (shortage or policy.restart == "always") and len(usable.cards) >= need and not choice.claimed(seen, owner)
    )
    if step is Step.RELEASE or (step is Step.RESTART and restart_helps):
        return step
    # The step's refusal says why the leftovers stay.
    if shortage and shortage.reason is Reason.DIRTY and isinstance(step, Refusal):
        return Refusal(step.reason, f"{shortage.message}: {step.message}", step.advice, shortage.details)
    return shortage or Step.VERIFY


def _not_yet_signalled(seen: Observation, policy: Policy, tried: Attempts) -> list[Job]:
    """Return the jobs that signals may end, without the jobs that have outlasted SIGKILL."""
    jobs = (job for job in jobs_to_end(seen, policy) if not job.has_init)
    return [job for job in jobs if any(holder.process.key not in tried.survivors for holder in job.holders)]


def _signals_may_help(seen: Observation, policy: Policy, tried: Attempts) -> bool:
    if not tried.releases and (
        any(not job.has_init for job in jobs_to_end(seen, policy))
        or importing_to_end(seen, policy)
        or whole_runs(seen, policy)
    ):
        return True
    # One leftover can hide another, such as a process in a slow exit.
    # The hidden leftover gets its own round of signals and waits, rather than a restart.
    jobs = _not_yet_signalled(seen, policy, tried)
    return bool(jobs) and not any(_is_new(job, tried) for job in jobs) and tried.releases < _MOST_RELEASES


def _live_obstacle(seen: Observation, policy: Policy, tried: Attempts, *, wants_restart: bool) -> Step | Refusal | None:
    """Return what follows from the live jobs that stay, or that have come since our signals."""
    staying = spared(seen, policy)
    if in_the_way := [entry for entry in staying if entry.job.minors & seen.minors and not entry.job.kept]:
        return Step.WAIT if policy.live_jobs == "wait" and not tried.waited else busy(in_the_way, seen)
    beside = [card for card in seen.unowned(policy.tolerance_mib) if seen.kept_on(card)]
    if beside and not jobs_to_end(seen, policy):
        return beside_kept(beside, seen)
    return _newcomer(seen, policy, tried) or (busy(staying, seen) if staying and wants_restart else None)


def _newcomer(seen: Observation, policy: Policy, tried: Attempts) -> Refusal | None:
    """Return a refusal if a job has come since our signals, whether as a copy of an ended job or as another job."""
    jobs = [job for job in _not_yet_signalled(seen, policy, tried) if _is_new(job, tried)]
    if copies := [job for job in jobs if any(process.argv in tried.commands for process in job.processes)]:
        return respawning(copies, seen)
    return _arrived(jobs[0], seen) if jobs else None


def _is_new(job: Job, tried: Attempts) -> bool:
    """Tell whether the job has come since our signals, rather than only shown itself since then."""
    known = {*tried.foreseen, *tried.survivors}
    return any(not may_have_imported(owner) for owner in job.owners) and known.isdisjoint(
        process.key for process in job.processes
    )


def restart_left_as_much(unowned: Sequence[Card], tried: Attempts) -> bool:
    """Tell whether an earlier restart has left at least as much memory on these cards as they have now."""
    large = [card for card in unowned if not card.may_be_idle]
    return bool(large) and all((card.used_mib or 0) <= tried.mib_left_by_restart.get(card.uuid, -1) for card in large)


def restart_cause(seen: Observation, policy: Policy) -> str:
    if entrypoint := next((job for job in jobs_to_end(seen, policy) if job.has_init), None):
        return f"the container stops with {entrypoint}, which is its entrypoint"
    if seen.ours:
        return f"no signal ends {listing(seen.ours)}"
    unowned = seen.unowned(policy.tolerance_mib)
    return no_owner(unowned, seen) if unowned else "restart is set to always"


def _arrived(job: Job, seen: Observation) -> Refusal:
    """Return the refusal for a job that has come and is no copy of an ended job.

    Such a job may have been between two of its manager's tries when we looked.
    """
    launcher = launcher_name(job.head, seen.processes)
    return Refusal(
        Reason.RESPAWNING,
        f"{job.head} took the card during the reset and is left alone; it was started by {launcher}",
        f"run again to end it too; if yet another comes, {STOP_LAUNCHER}",
    )


def _restart_refusal(seen: Observation, policy: Policy, tried: Attempts) -> Refusal | None:
    """Return why no restart is made although only a restart is left, or None if it may be made."""
    unowned = seen.unowned(policy.tolerance_mib)
    is_only_for_unowned_memory = bool(unowned) and not seen.ours and policy.restart != "always"
    if is_only_for_unowned_memory and (refusal := _unowned_refusal(unowned, seen, tried)):
        return refusal
    if policy.restart == "never":
        return Refusal(
            Reason.RESTART_NEEDED,
            f"{restart_cause(seen, policy)}; only a restart is left",
            seen.vantage.restart,
        )
    return None


def _unowned_refusal(unowned: Sequence[Card], seen: Observation, tried: Attempts) -> Refusal | None:
    """Return a refusal if a restart is unlikely to clear the memory that has no holder, and else None."""
    message = no_owner(unowned, seen)
    advice = _RESET_ADVICE.format(index=unowned[0].index)
    if floor := floor_advice(unowned):
        return Refusal(Reason.UNOWNED_MEMORY, message, floor)
    if not seen.from_node:
        return Refusal(Reason.UNOWNED_MEMORY, message, [*seen.vantage.find_owner, f"; else {advice}"])
    if restart_left_as_much(unowned, tried):
        return Refusal(Reason.UNOWNED_MEMORY, f"{message}, and an earlier restart did not clear it", advice)
    if sharers := sorted({vmid for card in unowned for vmid in tried.sharers.get(card.minor, ())}):
        return Refusal(
            Reason.UNOWNED_MEMORY,
            f"{message}; container {listing(sharers)} has the card too and may own it",
            [
                f"if it is container {seen.vmid}'s, run again with ",
                extra_vars(gpu_reset_restart="always"),
                f"; else {advice}",
            ],
        )
    return None


def _after_restart(seen: Observation, policy: Policy) -> Refusal | None:
    if live := live_in_the_way(seen):
        return respawning(live, seen)
    if seen.ours:
        return Refusal(
            Reason.UNKILLABLE, f"{listing(seen.ours)} holds the card even after a restart", "reboot the node"
        )
    if seen.foreign:
        return foreign_use(seen)
    unowned = seen.unowned(policy.tolerance_mib)
    if unowned:
        return Refusal(
            Reason.UNOWNED_MEMORY,
            f"{no_owner(unowned, seen)}, and a restart did not clear it",
            floor_advice(unowned) or _RESET_ADVICE.format(index=unowned[0].index),
        )
    return None


def busy(staying: Sequence[Spared], seen: Observation) -> Refusal:
    first = staying[0]
    jobs = listing(entry.job for entry in staying if entry.why == first.why)
    is_in_the_way = first.job.minors & seen.minors and not first.job.kept
    forbids = "" if is_in_the_way else ", and so forbids the restart that is needed"
    return Refusal(Reason.BUSY, f"a live job {first.why}{forbids}: {jobs}", first.cure)
