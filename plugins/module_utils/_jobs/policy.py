# SPDX-License-Identifier: GPL-3.0-or-later
"""What the caller allows, and which jobs and processes that lets us end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._model.advice import Advice, extra_vars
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
    ends_run: str = ""  # end this run and nothing else,
    because: str = ""  # and for this cause, if that is our own judgement
    may_be_held: bool = False  # the tag gpu-hold cannot be read, and the caller has not said to end live jobs

    def may_end(self, process: Process) -> bool:
        """Whether a live process may be ended, going by its age."""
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
    """The live jobs that must stay, on any card of the container."""
    found = [Spared(job, *why) for job in seen.jobs if job.live and (why := _why_spared(job, seen, policy))]
    staying = {holder.process.pid for each in found for holder in each.job.holders}
    staying |= {user.process.pid for user in seen.all_holders if user.process.container != seen.vmid}
    fragile = {
        pid for card in (*seen.cards, *seen.other_cards) if card.mps_clients & staying for pid in card.mps_clients
    }
    shares = "shares an MPS server with a job that stays, and its end could break that one"
    return found + [
        Spared(job, shares, "end it yourself, with `terminate_client` of nvidia-cuda-mps-control first")
        for job in seen.jobs
        if any(owner.pid in fragile - staying for owner in job.owners)
    ]


def _why_spared(job: Job, seen: Observation, policy: Policy) -> tuple[str, Advice] | None:
    if job.kept:
        return "is kept", "end it first, or run again without gpu_reset_keep and gpu_reset_only"
    if policy.live_jobs != "end" and not policy.cause_to_end(job):
        return _running(job)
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
    """Tell it by the job's contexts, as CUDA touches every card that it can see."""
    elsewhere = {pid for card in seen.other_cards for pid in card.clients}
    elsewhere -= {pid for card in seen.cards for pid in card.clients}
    return not job.minors & seen.minors or any(owner.pid in elsewhere for owner in job.owners)


def _running(job: Job) -> tuple[str, Advice]:
    state, quiet, _ = job.condition
    if state is State.HUNG:
        cure: Advice = ["end it with ", extra_vars(gpu_reset_live_jobs="end_hung"), ", which leaves healthy jobs"]
        return f"is hung for {spoken(quiet)}", cure
    how = {State.UNKNOWN: "running, in an unknown state", State.STALLED: f"stalled for {spoken(quiet)}"}
    return f"is {how.get(state, state.value)}", [
        f"{patience([job])}end it with ",
        extra_vars(gpu_reset_live_jobs="end"),
    ]


def patience(jobs: Sequence[Job]) -> str:
    """Return the words before the advice to end these jobs. Only one that is seen to work is said to finish."""
    if all(
        job.condition.state is State.WORKING and (job.findings.has_kernel or job.findings.unused_seconds == 0)
        for job in jobs
    ):
        return "let it finish, or "
    if any(job.findings.unused_seconds is None for job in jobs):
        return "a later look can tell whether it uses its cards; or "
    return "if nobody needs it, "


def doomed(seen: Observation, policy: Policy) -> list[Job]:
    """The jobs on the chosen cards that we may end: leftovers always, live ones if the caller says so."""
    staying = [each.job for each in spared(seen, policy)]
    clients = {holder.process.pid for job in staying for holder in job.holders}
    clients |= {user.process.pid for user in seen.all_holders if user.process.container != seen.vmid}
    served = {card.minor for card in (*seen.cards, *seen.other_cards) if card.mps_clients & clients}
    return [
        job
        for job in seen.jobs
        if job.minors & seen.minors and job.holders[0].process.pid not in clients
        if policy.ends_run in ("", job.first.run)
        if not any(holder.kind is Kind.MPS_SERVER and holder.minors & served for holder in job.holders)
    ]


def importing(seen: Observation) -> list[Process]:
    """Processes of any container that have loaded CUDA's libraries, and are in no job yet."""
    holders = [user.process for user in seen.all_holders if user.kind is not Kind.MONITOR]
    related = {each.pid for each in (*holders, *seen.processes.below(holders))}
    related |= {parent.pid for process in holders for parent in seen.processes.ancestors(process)}
    return [
        each for each in seen.processes.values() if each.cuda_libraries and not each.dying and each.pid not in related
    ]


def doomed_importing(seen: Observation, policy: Policy) -> list[Process]:
    """Return the processes without a card that `end_pattern` names."""
    pattern = policy.end_pattern
    if pattern is None:
        return []
    services = [process for process in seen.members if service_of(process)]
    safe = {seen.init, *(p.pid for each in services for p in (each, *seen.processes.ancestors(each)))}
    return [
        process
        for process in importing(seen)
        if process.container == seen.vmid and process.pid not in safe and policy.may_end(process)
        if pattern.search(" ".join(process.argv)) and not policy.keeping.excuses(process, seen.processes)
    ]


def cpu_work(seen: Observation) -> list[Process]:
    """Return what a restart would end besides the jobs, less the system's own daemons and the places to log in."""
    in_jobs = {each.pid for job in seen.jobs for each in (*job.processes, *job.shared)}

    def is_somebodys(process: Process) -> bool:
        if process.pid == seen.init or process.dying or is_pause(process) or is_our_wrapper(process):
            return False
        is_a_fork = process.forked and seen.processes.get(process.ppid, process).argv == process.argv
        return not (is_a_fork or service_of(process) in _PART_OF_THE_SYSTEM or _DAEMON.match("".join(process.argv[:1])))

    return [each for each in seen.members if each.pid not in in_jobs and is_somebodys(each)]
