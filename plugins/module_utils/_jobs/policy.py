# SPDX-License-Identifier: GPL-3.0-or-later
"""What the caller allows, and which jobs and processes that lets us end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._model.advice import Advice, extra_vars
from .._model.cards import Card
from .._model.jobs import Job, Kind, State
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import Service, is_our_wrapper, is_pause, service_of
from .._model.text import spoken
from .._proxmox.guest_config import HOLD_TAG
from .keeping import Keeping

_PART_OF_THE_SYSTEM = (Service.INIT, Service.SYSTEMD, Service.CRON, Service.LOGIN, Service.PROMPT)
_DAEMON = re.compile(
    r"(/usr)?/(sbin|libexec|lib/(systemd|postfix))/|.*dbus-(daemon|broker)|dhclient|pickup|qmgr|\(sd-pam"
)


@dataclass(frozen=True)
class Policy:
    """What the caller allows a reset to end."""

    live_jobs: str = "end"
    restart: str = "if_needed"
    tolerance_mib: int = 4
    spare_after: int | None = None  # clock ticks since boot
    end_pattern: re.Pattern[str] | None = None
    keeping: Keeping = field(default_factory=Keeping)
    lets_save: bool = True
    idle_after: float = 1800
    replaces_run: str = ""  # a launch is about to start this run again
    ends_run: str = ""  # end this run and nothing else
    because: str = ""  # the cause for ending that run, if it is our own judgement
    may_be_held: bool = False  # the tag gpu-hold cannot be read, and the caller has not said to end live jobs

    def may_end(self, process: Process) -> bool:
        """Tell whether the caller lets us end a live process of this age, whatever its state."""
        return self.live_jobs == "end" and not self.may_be_held and self.is_old_enough(process)

    def cause_to_end(self, job: Job) -> str | None:
        """Return what is wrong with a live job, if that is why we end it."""
        if self.because:
            return self.because
        if self.live_jobs in ("end_hung", "end_idle") and job.is_hung:
            return f"it was hung for {spoken(job.condition.quiet_seconds)}"
        if self.live_jobs == "end_idle" and job.is_unused_for(self.idle_after):
            return f"it had left its cards unused for {spoken(job.findings.unused_seconds or 0)}"
        return None

    def is_old_enough(self, process: Process) -> bool:
        return self.spare_after is None or process.start <= self.spare_after


class Spared(NamedTuple):
    """A live job that must stay, and why."""

    job: Job
    why: str  # ends the sentence "a live job ..."
    cure: Advice


def spared(seen: Observation, policy: Policy) -> list[Spared]:
    """Return the live jobs that must stay, on any card of the container."""
    staying = [Spared(job, *why) for job in seen.jobs if job.live and (why := _why_spared(job, seen, policy))]
    staying_pids = _holders_that_stay([entry.job for entry in staying], seen)
    mps_neighbours = {pid for card in _cards_serving(staying_pids, seen) for pid in card.mps_clients} - staying_pids
    shares = "shares an MPS server with a job that stays, and its end could break that one"
    return staying + [
        Spared(job, shares, "end it yourself, with `terminate_client` of nvidia-cuda-mps-control first")
        for job in seen.jobs
        if any(owner.pid in mps_neighbours for owner in job.owners)
    ]


def _holders_that_stay(spared_jobs: Sequence[Job], seen: Observation) -> set[int]:
    """Return the pids of the spared jobs' holders, and of all holders outside the container."""
    foreign = {holder.process.pid for holder in seen.all_holders if holder.process.container != seen.vmid}
    return foreign | {holder.process.pid for job in spared_jobs for holder in job.holders}


def _cards_serving(pids: set[int], seen: Observation) -> list[Card]:
    """Return the container's cards on which one of these pids is a client of an MPS server."""
    return [card for card in (*seen.cards, *seen.other_cards) if card.mps_clients & pids]


def _why_spared(job: Job, seen: Observation, policy: Policy) -> tuple[str, Advice] | None:
    """Return why a live job must stay and what the user can do about that, or None if it may be ended."""
    if job.kept:
        return "is kept", "end it first, or run again without gpu_reset_keep and gpu_reset_only"
    if policy.live_jobs != "end" and not policy.cause_to_end(job):
        return _state_and_cure(job)
    if policy.may_be_held:
        why = f"may be held, as the tag {HOLD_TAG} cannot be read from inside without a token"
        return why, ["give an API token, or end it whatever the tags say with ", extra_vars(gpu_reset_live_jobs="end")]
    if not all(map(policy.is_old_enough, job.owners)):
        return "is newer than spare_newer_than", "let it finish, or run again without gpu_reset_spare_newer_than"
    if _works_elsewhere(job, seen):
        return "works on a card that was not chosen", "let it finish, or add its cards to gpu_reset_gpus"
    if policy.lets_save and any(owner.frozen and owner.catches_term for owner in job.owners):
        cure = "thaw it (docker unpause, systemctl thaw, pct resume), or give its save up with "
        return "is frozen, and could not save", [cure, extra_vars(gpu_reset_grace=0)]
    return None


def _works_elsewhere(job: Job, seen: Observation) -> bool:
    """Tell whether the job works on a card that was not chosen.

    We go by the job's contexts, because CUDA touches every card that it can see.
    """
    elsewhere = {pid for card in seen.other_cards for pid in card.clients}
    elsewhere -= {pid for card in seen.cards for pid in card.clients}
    return not job.minors & seen.minors or any(owner.pid in elsewhere for owner in job.owners)


def _state_and_cure(job: Job) -> tuple[str, Advice]:
    state, quiet, _why = job.condition
    if state is State.HUNG:
        cure: Advice = ["end it with ", extra_vars(gpu_reset_live_jobs="end_hung"), ", which leaves healthy jobs"]
        return f"is hung for {spoken(quiet)}", cure
    wording = {State.UNKNOWN: "running, in an unknown state", State.STALLED: f"stalled for {spoken(quiet)}"}
    cure = [f"{patience([job])}end it with ", extra_vars(gpu_reset_live_jobs="end")]
    return f"is {wording.get(state, state.value)}", cure


def patience(jobs: Sequence[Job]) -> str:
    """Return the words that come before the advice to end these jobs.

    We suggest letting them finish only if every job is seen to work.
    """
    if all(
        job.condition.state is State.WORKING and (job.findings.has_kernel or job.findings.unused_seconds == 0)
        for job in jobs
    ):
        return "let it finish, or "
    if any(job.findings.unused_seconds is None for job in jobs):
        return "a later look can tell whether it uses its cards; or "
    return "if nobody needs it, "


def jobs_to_end(seen: Observation, policy: Policy) -> list[Job]:
    """Return the jobs on the chosen cards that we may end: leftovers always, and live jobs if the caller says so."""
    staying_pids = _holders_that_stay([entry.job for entry in spared(seen, policy)], seen)
    served_minors = {card.minor for card in _cards_serving(staying_pids, seen)}

    def is_needed_mps_server(job: Job) -> bool:
        return any(holder.kind is Kind.MPS_SERVER and holder.minors & served_minors for holder in job.holders)

    return [
        job
        for job in seen.jobs
        if job.minors & seen.minors and job.holders[0].process.pid not in staying_pids
        if policy.ends_run in ("", job.first.run) and not is_needed_mps_server(job)
    ]


def importing(seen: Observation) -> list[Process]:
    """Return the processes of any container that have loaded CUDA's libraries, and are in no job yet."""
    holders = [holder.process for holder in seen.all_holders if holder.kind is not Kind.MONITOR]
    related = {process.pid for process in (*holders, *seen.processes.below(holders))}
    related |= {parent.pid for process in holders for parent in seen.processes.ancestors(process)}
    return [
        process
        for process in seen.processes.values()
        if process.cuda_libraries and not process.dying and process.pid not in related
    ]


def importing_to_end(seen: Observation, policy: Policy) -> list[Process]:
    """Return the processes without a card that `end_pattern` names."""
    pattern = policy.end_pattern
    if pattern is None:
        return []
    services = [process for process in seen.members if service_of(process)]
    safe = {seen.init, *(service.pid for service in services)}
    safe |= {parent.pid for service in services for parent in seen.processes.ancestors(service)}
    return [
        process
        for process in importing(seen)
        if process.container == seen.vmid and process.pid not in safe and policy.may_end(process)
        if pattern.search(" ".join(process.argv)) and not policy.keeping.excuses(process, seen.processes)
    ]


def cpu_work(seen: Observation) -> list[Process]:
    """Return what a restart would end besides the jobs, less the system's own daemons and the places to log in."""
    in_jobs = {process.pid for job in seen.jobs for process in (*job.processes, *job.shared)}

    def is_somebodys(process: Process) -> bool:
        if process.pid == seen.init or process.dying or is_pause(process) or is_our_wrapper(process):
            return False
        is_a_fork = process.forked and seen.processes.get(process.ppid, process).argv == process.argv
        return not (is_a_fork or service_of(process) in _PART_OF_THE_SYSTEM or _DAEMON.match("".join(process.argv[:1])))

    return [process for process in seen.members if process.pid not in in_jobs and is_somebodys(process)]
