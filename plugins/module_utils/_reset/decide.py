# SPDX-License-Identifier: GPL-3.0-or-later
"""The next step of a reset, or its verdict: an observation in, a decision out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from .._gate.fitness import health_refusal
from .._jobs.holders import may_have_imported
from .._jobs.policy import Policy, Spared, doomed, doomed_importing, spared
from .._model.errors import Reason, Refusal
from .._model.observation import Card, Holder, Job, Observation, Process
from .._model.text import listing, ranges
from .._release.ancestry import launcher_name

_MOST_RELEASES = 3
STOP_LAUNCHER = "stop that launcher (for a unit: systemctl disable --now UNIT), then run again"
_LOOK_FROM_NODE = "`ansible-playbook -i NODE, -u root gpu_status.yml -e vmid=all`"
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


class _Wording(NamedTuple):
    """What is said differently on the node, and on a machine that sees only itself."""

    nobody: str
    reset: str
    find_owner: str
    restart: str


def _wording(seen: Observation) -> _Wording:
    if seen.from_node:
        return _Wording(
            nobody="no process",
            reset=f"reset_training_node.yml -e vmid={seen.vmid}",
            find_owner=f"run reset_training_node.yml -e vmid={seen.vmid}",
            restart="run again with -e gpu_reset_restart=if_needed",
        )
    return _Wording(
        nobody="no process that is visible from here",
        reset="reset_training_node.yml",
        find_owner=f"only the node can see other containers; its admin can look with {_LOOK_FROM_NODE}",
        restart="restart the container, in Proxmox or with `pct reboot VMID` on its node",
    )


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
        return _beside_kept(beside, seen)
    if newcomers and not in_the_way:
        copies = [job for job in newcomers if any(each.argv in tried.commands for each in job.processes)]
        return respawning(copies, seen) if copies else _arrived(newcomers[0], seen)
    if in_the_way or (staying and wants_restart):
        may_wait = policy.live_jobs == "wait" and not tried.waited and in_the_way
        return Step.WAIT if may_wait else busy(in_the_way or staying, seen)
    if seen.foreign:
        return _foreign(seen)
    if not wants_restart:
        return Step.VERIFY
    return health_refusal(seen) or _restart_refusal(seen, policy, tried) or Step.RESTART


def _is_new(job: Job, tried: Attempts) -> bool:
    """Whether it has come since our signals, rather than only shown itself."""
    known = {*tried.foreseen, *tried.survivors}
    return any(not may_have_imported(owner) for owner in job.owners) and known.isdisjoint(p.key for p in job.processes)


def verdict(seen: Observation, tolerance_mib: int) -> Refusal | None:
    """Why the cards are not clean, for a caller that only looks; None if they are."""
    blind = unreadable(seen)
    if blind:
        return blind
    if seen.ours:
        jobs = [job for job in seen.jobs if job.minors & seen.minors and not job.kept]
        names = [name for job in jobs for name in ([job] if job.live else job.holders)]
        message = f"{_usage(seen.cards)}held by {listing(names or seen.ours)}"
        return Refusal(Reason.DIRTY, message, clearing(jobs, seen))
    if seen.foreign:
        return _foreign(seen)
    unowned = seen.unowned(tolerance_mib)
    if beside := [card for card in unowned if seen.kept_on(card)]:
        return _beside_kept(beside, seen)
    if unowned:
        return Refusal(Reason.DIRTY, _no_owner(unowned, seen), _floor_advice(unowned) or _wording(seen).find_owner)
    return None


def clearing(jobs: Sequence[Job], seen: Observation) -> str:
    """How to be rid of `jobs`. A plain reset ends every job, so whatever else it would take is said."""
    reset, heads = _wording(seen).reset, {job.head.pid for job in jobs}
    others = [job for job in seen.jobs if job.live and job.head.pid not in heads]
    dead = [job for job in jobs if job.is_hung or not job.live]
    healthy = [job for job in jobs if job.live and not job.condition.is_stuck]
    if dead and (healthy or others):
        advice = f"end what is hung or left over, and no healthy job, with {reset} -e gpu_reset_live_jobs=end_hung"
        others = [job for job in others if job.is_hung]
    else:
        advice = f"end it with {reset}"
        if not seen.from_node and any(job.live for job in jobs):  # where a hold may not show, it must be said
            advice += " -e gpu_reset_live_jobs=end"
        if healthy:
            advice = f"let it finish, or {advice}"
    if others:
        advice += f"; that ends {listing(others)} too, unless gpu_reset_keep names it"
    return advice


def unreadable(seen: Observation) -> Refusal | None:
    for card in seen.cards:
        if card.unreadable and not card.faults:
            return Refusal(Reason.CANNOT_VERIFY, f"{card}: {card.unreadable}", f"nvidia-smi -q -i {card.index}")
    hidden = [process for process in seen.processes.values() if process.unreadable and not process.dying]
    in_use = [card for card in seen.unheld() if card.used_mib]
    if hidden and in_use:
        return Refusal(
            Reason.CANNOT_VERIFY,
            f"{_usage(in_use)}{listing(hidden, 3)} could not be inspected, so the holder cannot be told",
            "run as root (--become); if you did, those processes hang in the kernel: cat /proc/PID/stack",
        )
    return None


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
    return _no_owner(unowned, seen) if unowned else "restart is set to always"


def live_in_the_way(seen: Observation) -> list[Job]:
    return [job for job in seen.jobs if job.live and not job.kept and job.minors & seen.minors]


def respawning(jobs: Sequence[Job], seen: Observation) -> Refusal:
    first = jobs[0].head
    return Refusal(
        Reason.RESPAWNING,
        f"{first} took the card again, started by {launcher_name(first, seen.processes)}",
        STOP_LAUNCHER,
    )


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
        message, advice = _no_owner(unowned, seen), _RESET_ADVICE.format(index=unowned[0].index)
        if floor := _floor_advice(unowned):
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
        return _foreign(seen)
    unowned = seen.unowned(policy.tolerance_mib)
    if unowned:
        return Refusal(
            Reason.UNOWNED_MEMORY,
            f"{_no_owner(unowned, seen)}, and a restart did not clear it",
            _floor_advice(unowned) or _RESET_ADVICE.format(index=unowned[0].index),
        )
    return None


def _floor_advice(unowned: Sequence[Card]) -> str:
    if not all(card.may_be_idle for card in unowned):
        return ""
    floor = max(card.used_mib or 0 for card in unowned)
    return (
        "that is too little for a CUDA context, and some cards idle there; if yours does, "
        f"put `gpu_reset_tolerance_mib: {floor}` in the inventory for this node"
    )


def busy(staying: Sequence[Spared], seen: Observation) -> Refusal:
    first = staying[0]
    jobs = listing(each.job for each in staying if each.why == first.why)
    forbids = (
        "" if first.job.minors & seen.minors and not first.job.kept else ", and so forbids the restart that is needed"
    )
    return Refusal(Reason.BUSY, f"a live job {first.why}{forbids}: {jobs}", first.cure)


def _beside_kept(cards: Sequence[Card], seen: Observation) -> Refusal:
    card = cards[0]
    kept = listing(seen.processes[pid] for pid in seen.kept_on(card))
    if any(card.clients.get(pid, 0) is None for pid in seen.kept_on(card)) or not card.clients:
        message = f"{_usage([card])}NVML does not say how much of that belongs to {kept}, which is kept"
        return Refusal(Reason.CANNOT_VERIFY, message, "leave that card out with gpu_reset_gpus, or end the job too")
    return Refusal(
        Reason.UNOWNED_MEMORY,
        f"{_usage([card])}{kept} is kept, and does not account for {seen.unexplained_mib(card)} MiB of it",
        "a kept job forbids a restart; end it first, or run again without gpu_reset_keep and gpu_reset_only",
    )


def _foreign(seen: Observation) -> Refusal:
    def place(holder: Holder) -> str:
        return "the node itself" if holder.process.container is None else f"container {holder.process.container}"

    shared = [card for card in seen.cards if any(card.minor in holder.minors for holder in seen.foreign)]
    first = seen.foreign[0].process
    look = f"run gpu_status.yml -e vmid={first.container}" if first.container else f"on the node: ps -fp {first.pid}"
    places = sorted({holder.process.container or 0 for holder in seen.foreign})
    keep = ",".join(f"container:{vmid or 'node'}" for vmid in places)
    # On the command line, it would take the place of what the inventory keeps.
    keeps = seen.kept_places or any(job.named for job in seen.jobs)
    share = f"by adding {keep} to gpu_reset_keep" if keeps else f"with -e gpu_reset_keep={keep}"
    return Refusal(
        Reason.FOREIGN_HOLDER,
        f"{listing(shared)} is used by {listing(f'{holder} of {place(holder)}' for holder in seen.foreign)}",
        f"ask its owner ({look})" + f", or share the card {share}" * seen.from_node,
    )


def _usage(cards: Sequence[Card]) -> str:
    used = {card.index: card.used_mib for card in cards if card.used_mib}
    total = sum(used.values())
    amount = f"have {total} MiB in all" if len(used) > 1 else f"has {total} MiB"
    return f"GPU {ranges(used)} {amount}; " if used else ""


def _no_owner(cards: Sequence[Card], seen: Observation) -> str:
    charged = sorted({pid for card in cards for pid in card.clients})
    charge = f" (NVML charges it to pid {listing(charged)})" if charged else ""
    return f"{_usage(cards)}{_wording(seen).nobody} holds it{charge}"
