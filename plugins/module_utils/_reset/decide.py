# SPDX-License-Identifier: GPL-3.0-or-later
"""The next step of a reset, or its verdict: an observation in, a decision out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from .._gate.fitness import health_refusal
from .._gate.verdict import (
    STOP_LAUNCHER,
    _wording,
    beside_kept,
    floor_advice,
    foreign_use,
    live_in_the_way,
    no_owner,
    respawning,
    unreadable,
)
from .._jobs.holders import may_have_imported
from .._jobs.policy import Policy, Spared, doomed, doomed_importing, spared
from .._model.cards import Card
from .._model.errors import Reason, Refusal
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import launcher_name
from .._model.text import listing

_MOST_RELEASES = 3
_RESET_ADVICE = "stop everything that uses the card and run `nvidia-smi --gpu-reset -i {index}`, or reboot the node"


class Step(Enum):
    RELEASE = "release"
    WAIT = "wait"
    RESTART = "restart"
    VERIFY = "verify"


@dataclass(frozen=True)
class Attempts:
    """What has been tried, and what is known beyond the observation."""

    releases: int = 0
    survivors: frozenset[tuple[int, int]] = frozenset()  # holders that outlasted SIGKILL
    foreseen: frozenset[tuple[int, int]] = frozenset()  # what was starting before the first signal
    commands: frozenset[tuple[str, ...]] = frozenset()  # of the jobs that were ended
    waited: bool = False
    restarted: bool = False
    futile: Mapping[str, int] = field(default_factory=dict)  # MiB by UUID that a restart did not clear
    sharers: Mapping[int, Sequence[int]] = field(default_factory=dict)  # other running containers, by minor

    def before_release(self, jobs: Sequence[Job], importing: Sequence[Process]) -> Attempts:
        foreseen = self.foreseen if self.releases else frozenset(each.key for each in importing)
        commands = (each.argv for job in jobs for each in job.processes if each.argv)
        return replace(self, foreseen=foreseen, commands=self.commands.union(commands))

    def after_release(self, survivors: Iterable[tuple[int, int]] = ()) -> Attempts:
        return replace(self, releases=self.releases + 1, survivors=self.survivors.union(survivors))


def next_step(seen: Observation, policy: Policy, tried: Attempts) -> Step | Refusal:
    blind = unreadable(seen)
    if blind:
        return blind
    if tried.restarted:
        return _after_restart(seen, policy) or Step.VERIFY

    ending = doomed(seen, policy)
    signalled = [job for job in ending if not job.has_init]
    if not tried.releases and (signalled or doomed_importing(seen, policy)):
        return Step.RELEASE
    untried = [job for job in signalled if any(holder.process.key not in tried.survivors for holder in job.holders)]
    newcomers = [job for job in untried if _is_new(job, tried)]
    # One leftover can hide another, such as a process in a slow exit. That gets its wait too, not a restart.
    if untried and not newcomers and tried.releases < _MOST_RELEASES:
        return Step.RELEASE
    staying = spared(seen, policy)
    unowned = seen.unowned(policy.tolerance_mib)
    wants_restart = bool(ending or unowned) or policy.restart == "always"
    in_the_way = [each for each in staying if each.job.minors & seen.minors and not each.job.kept]
    if not in_the_way and not ending and (beside := [card for card in unowned if seen.kept_on(card)]):
        return beside_kept(beside, seen)
    if newcomers and not in_the_way:
        copies = [job for job in newcomers if any(each.argv in tried.commands for each in job.processes)]
        return respawning(copies, seen) if copies else _arrived(newcomers[0], seen)
    if in_the_way or (staying and wants_restart):
        may_wait = policy.live_jobs == "wait" and not tried.waited and in_the_way
        return Step.WAIT if may_wait else busy(in_the_way or staying, seen)
    if seen.foreign:
        return foreign_use(seen)
    if not wants_restart:
        return Step.VERIFY
    return health_refusal(seen) or _restart_refusal(seen, policy, tried) or Step.RESTART


def _is_new(job: Job, tried: Attempts) -> bool:
    """Whether it has come since our signals, rather than only shown itself."""
    known = {*tried.foreseen, *tried.survivors}
    return any(not may_have_imported(owner) for owner in job.owners) and known.isdisjoint(p.key for p in job.processes)


def is_futile(unowned: Sequence[Card], tried: Attempts) -> bool:
    """Whether an earlier restart has left this much memory."""
    large = [card for card in unowned if not card.may_be_idle]
    return bool(large) and all((card.used_mib or 0) <= tried.futile.get(card.uuid, -1) for card in large)


def restart_cause(seen: Observation, policy: Policy) -> str:
    if entrypoint := next((job for job in doomed(seen, policy) if job.has_init), None):
        return f"the container stops with {entrypoint}, which is its entrypoint"
    if seen.ours:
        return f"no signal ends {listing(seen.ours)}"
    unowned = seen.unowned(policy.tolerance_mib)
    return no_owner(unowned, seen) if unowned else "restart is set to always"


def _arrived(job: Job, seen: Observation) -> Refusal:
    """Another job than those we ended, as one that was between two of its manager's tries when we looked."""
    launcher = launcher_name(job.head, seen.processes)
    return Refusal(
        Reason.RESPAWNING,
        f"{job.head} took the card during the reset and is left alone; it was started by {launcher}",
        f"run again to end it too; if yet another comes, {STOP_LAUNCHER}",
    )


def _restart_refusal(seen: Observation, policy: Policy, tried: Attempts) -> Refusal | None:
    unowned = seen.unowned(policy.tolerance_mib)
    if unowned and not seen.ours and policy.restart != "always":
        message, advice = no_owner(unowned, seen), _RESET_ADVICE.format(index=unowned[0].index)
        if floor := floor_advice(unowned):
            return Refusal(Reason.UNOWNED_MEMORY, message, floor)
        if not seen.from_node:
            return Refusal(Reason.UNOWNED_MEMORY, message, f"{_wording(seen).find_owner}; else {advice}")
        if is_futile(unowned, tried):
            return Refusal(Reason.UNOWNED_MEMORY, f"{message}, and an earlier restart did not clear it", advice)
        others = sorted({vmid for card in unowned for vmid in tried.sharers.get(card.minor, ())})
        if others:
            return Refusal(
                Reason.UNOWNED_MEMORY,
                f"{message}; container {listing(others)} has the card too and may own it",
                f"if it is container {seen.vmid}'s, run again with -e gpu_reset_restart=always; else {advice}",
            )
    if policy.restart == "never":
        return Refusal(
            Reason.RESTART_NEEDED,
            f"{restart_cause(seen, policy)}; only a restart is left",
            _wording(seen).restart,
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
    jobs = listing(each.job for each in staying if each.why == first.why)
    forbids = (
        "" if first.job.minors & seen.minors and not first.job.kept else ", and so forbids the restart that is needed"
    )
    return Refusal(Reason.BUSY, f"a live job {first.why}{forbids}: {jobs}", first.cure)
