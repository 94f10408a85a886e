# SPDX-License-Identifier: GPL-3.0-or-later
"""The verdict on the cards' memory: whether they are clean, and if not, what is on them and what to do about it."""

from __future__ import annotations

from collections.abc import Sequence

from .._jobs.policy import patience
from .._model.advice import Part, extra_vars, playbook
from .._model.cards import Card
from .._model.errors import Reason, Refusal
from .._model.jobs import Holder, Job
from .._model.observation import Observation
from .._model.programs import launcher_name
from .._model.text import listing, ranges

STOP_LAUNCHER = "stop that launcher (for a unit: systemctl disable --now UNIT), then run again"


def verdict_on_memory(seen: Observation, tolerance_mib: int) -> Refusal | None:
    """Return why the cards are not clean, or None if they are. The advice is for a caller that only looks."""
    if blind := unreadable(seen):
        return blind
    if seen.ours:
        return _held(seen)
    if seen.foreign:
        return foreign_use(seen)
    unowned = seen.unowned(tolerance_mib)
    if beside := [card for card in unowned if seen.kept_on(card)]:
        return beside_kept(beside, seen)
    if unowned:
        return Refusal(Reason.DIRTY, no_owner(unowned, seen), floor_advice(unowned) or seen.vantage.find_owner)
    return None


def _held(seen: Observation) -> Refusal:
    jobs = [job for job in seen.jobs if job.minors & seen.minors and not job.kept]
    names = [name for job in jobs for name in ([job] if job.live else job.holders)]
    return Refusal(Reason.DIRTY, f"{_usage(seen.cards)}held by {listing(names or seen.ours)}", clearing(jobs, seen))


def clearing(jobs: Sequence[Job], seen: Observation) -> list[Part]:
    """Return the advice on how to be rid of `jobs`.

    A plain reset ends every job, so the advice names whatever else that reset would end.
    """
    heads = {job.head.pid for job in jobs}
    others = [job for job in seen.jobs if job.live and job.head.pid not in heads]
    healthy = [job for job in jobs if job.live and not job.condition.is_stuck]
    advice: list[Part]
    if any(map(_is_dead, jobs)) and (healthy or others):
        reset = seen.vantage.reset(gpu_reset_live_jobs="end_hung")
        advice = ["end what is hung or left over, and no healthy job, with ", reset]
        others = list(filter(_is_dead, others))
    else:
        advice = _plain_reset(jobs, healthy, seen)
    if others:
        advice.append(f"; that ends {listing(others)} too, unless gpu_reset_keep names it")
    return advice


def _is_dead(job: Job) -> bool:
    return job.is_hung or not job.live


def _plain_reset(jobs: Sequence[Job], healthy: Sequence[Job], seen: Observation) -> list[Part]:
    live = [job for job in jobs if job.live]
    reset = seen.vantage.reset(gpu_reset_live_jobs="end" if seen.vantage.hides_node and live else None)
    return [patience(live) if healthy else "", "end it with ", reset]


def unreadable(seen: Observation) -> Refusal | None:
    """Return a refusal if a card or a possible holder of its memory could not be read, and else None."""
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


def live_in_the_way(seen: Observation) -> list[Job]:
    return [job for job in seen.jobs if job.live and not job.kept and job.minors & seen.minors]


def respawning(jobs: Sequence[Job], seen: Observation) -> Refusal:
    first = jobs[0].head
    return Refusal(
        Reason.RESPAWNING,
        f"{first} took the card again, started by {launcher_name(first, seen.processes)}",
        STOP_LAUNCHER,
    )


def floor_advice(unowned: Sequence[Card]) -> str:
    """Return the advice to raise the tolerance if the unowned memory could be the driver's own, or an empty text."""
    if not all(card.may_be_idle for card in unowned):
        return ""
    floor = max(card.used_mib or 0 for card in unowned)
    return (
        "that is too little for a CUDA context, and some cards idle there; if yours does, "
        f"put `gpu_reset_tolerance_mib: {floor}` in the inventory for this node"
    )


def beside_kept(cards: Sequence[Card], seen: Observation) -> Refusal:
    """Return the refusal for memory that the kept jobs on a card do not account for."""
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


def foreign_use(seen: Observation) -> Refusal:
    def place(holder: Holder) -> str:
        return "the node itself" if holder.process.container is None else f"container {holder.process.container}"

    shared = [card for card in seen.cards if any(card.minor in holder.minors for holder in seen.foreign)]
    first = seen.foreign[0].process
    look: list[Part] = [f"on the node: ps -fp {first.pid}"]
    if first.container:
        look = ["run ", playbook("gpu_status.yml", vmid=first.container)]
    places = sorted({holder.process.container or 0 for holder in seen.foreign})
    keep = ",".join(f"container:{vmid or 'node'}" for vmid in places)
    # A `keep` on the command line would take the place of what the inventory keeps.
    keeps = seen.kept_places or any(job.named for job in seen.jobs)
    share: list[Part] = [f"by adding {keep} to gpu_reset_keep"] if keeps else ["with ", extra_vars(gpu_reset_keep=keep)]
    advice: list[Part] = ["ask its owner (", *look, ")"]
    return Refusal(
        Reason.FOREIGN_HOLDER,
        f"{listing(shared)} is used by {listing(f'{holder} of {place(holder)}' for holder in seen.foreign)}",
        advice if seen.vantage.hides_node else [*advice, ", or share the card ", *share],
    )


def _usage(cards: Sequence[Card]) -> str:
    used = {card.index: card.used_mib for card in cards if card.used_mib}
    total = sum(used.values())
    amount = f"have {total} MiB in all" if len(used) > 1 else f"has {total} MiB"
    return f"GPU {ranges(used)} {amount}; " if used else ""


def no_owner(cards: Sequence[Card], seen: Observation) -> str:
    charged = sorted({pid for card in cards for pid in card.clients})
    charge = f" (NVML charges it to pid {listing(charged)})" if charged else ""
    return f"{_usage(cards)}{seen.vantage.nobody} holds it{charge}"
