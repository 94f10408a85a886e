# SPDX-License-Identifier: GPL-3.0-or-later
"""What stands against starting a run again just now. A run that could not be started is not ended either."""

from __future__ import annotations

from dataclasses import replace

from .._gate import choice, fitness
from .._gate.memory_verdict import unreadable
from .._jobs.policy import importing
from .._model.advice import Advice, playbook
from .._model.cards import Claim, ClaimOwner
from .._model.errors import Reason, Refusal
from .._model.jobs import Holder
from .._model.observation import Observation
from .._model.processes import Process
from .._model.text import listing
from .._observation.observer import Observer
from .looking import RunLook
from .record import Run


def against_ending(look: RunLook, observer: Observer) -> Refusal | None:
    """Return why the caller's `keep` forbids ending the run's live members."""
    seen = observer.latest
    keeping = replace(observer.keeping, only=())
    programs = [process for job in look.groups.programs for process in job.processes]
    if not (look.live_jobs or programs):
        return None
    is_kept = any(keeping.marked(job, seen.processes).kept for job in look.live_jobs)
    if is_kept or any(keeping.excuses(process, seen.processes) for process in programs):
        return Refusal(
            Reason.BUSY, "gpu_reset_keep names it", "leave it out of gpu_reset_keep, or look after it yourself"
        )
    if unmatched := keeping.unmatched_keep(seen, importing(seen)):  # an item may have meant this run
        return keeping.refusal(unmatched, programs, seen)
    return None


def against_starting(look: RunLook, observer: Observer, owner: ClaimOwner) -> Refusal | None:
    """Return why the cards that the run uses could not be made ready for it."""
    run = look.run
    seen = observer.latest
    own = on_its_cards(run, seen)
    if len(own.cards) < len(run.cards):
        return fitness.health_refusal(seen) or Refusal(
            Reason.GPU_UNHEALTHY, "a card of the run is not there", "nvidia-smi -L"
        )
    if newcomers := _newcomers(run, own):
        advice: Advice = [
            "see whose job that is with ",
            playbook("gpu_status.yml", vmid=newcomers[0].process.container or run.vmid),
        ]
        return Refusal(Reason.BUSY, f"its cards are in use by {listing(newcomers)}", advice)
    claims = {uuid: claim for uuid, claim in own.claims.items() if not _is_the_runs(claim, run)}
    return unreadable(own) or fitness.health_refusal(own) or choice.claimed(replace(own, claims=claims), owner)


def by_halves(look: RunLook) -> Refusal | None:
    """Refuse to start one machine's half of a job whose other machines we do not know."""
    if look.run.has_ranks_elsewhere and not look.run.together:
        advice = "launch it on all its machines at once, with gpu_launch_together"
        return Refusal(Reason.BUSY, "it has ranks on other machines, and one half cannot be started by itself", advice)
    return None


def on_its_cards(run: Run, seen: Observation) -> Observation:
    return seen.on({card.minor for card in (*seen.cards, *seen.other_cards) if card.uuid in run.cards})


def _is_the_runs(claim: Claim, run: Run) -> bool:
    return claim.run is not None and claim.run.name == run.name and claim.owner.vmid == run.vmid


def _newcomers(run: Run, own: Observation) -> list[Holder]:
    """Return the holders that have come to the run's cards, and may not be ended."""
    kept = {holder.process.pid for holder in own.kept if holder.process.container != run.vmid}

    def is_known(holder: Holder) -> bool:
        process = holder.process
        if process.container != run.vmid:
            return (
                process.pid in kept
                or process.pid in run.sharers
                or holder.owner in run.sharers
                or _is_a_sibling(process, run)
            )
        return (
            not holder.live
            or process.run == run.name
            or not {process.pid, holder.owner, process.run}.isdisjoint(run.sharers)
        )

    return [holder for holder in own.holders if not is_known(holder)]


def _is_a_sibling(process: Process, run: Run) -> bool:
    """Tell whether the process belongs to another part of the same run, in a container that shares the card."""
    return run.together is not None and f"/gpu-run.{run.name}/" in f"{process.cgroup}/"
