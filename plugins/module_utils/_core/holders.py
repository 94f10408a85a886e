# SPDX-License-Identifier: GPL-3.0-or-later
"""Telling jobs, their workers, leftovers and monitors apart, from evidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .model import Card, Holder, Kind, Process, ancestors

# NVIDIA's daemons, as `comm` cuts them. The name spares one only while NVML lists no context for it.
_DAEMONS = frozenset(
    {"nvidia-persiste", "nv-fabricmanage", "nv-hostengine", "nvidia-imex", "nvidia-powerd", "dcgm-exporter"}
)
_NONE: frozenset[int] = frozenset()


def classify(
    processes: Mapping[int, Process], cards: Sequence[Card], vmid: int | None, tolerance_mib: int
) -> tuple[Holder, ...]:
    """Everything that has a card open or mapped, or is on its way out with one."""
    listed: dict[int, frozenset[int]] = {}
    for card in cards:
        for pid in card.clients:
            listed[pid] = listed.get(pid, _NONE) | {card.minor}

    found = _by_mapping(processes, listed)
    # The pid listed for an orphan's memory is its dead parent's, and may now be anybody's.
    orphaned = {minor for holder in found.values() if holder.kind is Kind.ORPHAN for minor in holder.minors}
    for pid, minors in listed.items():
        process = processes.get(pid)
        if process and pid not in found:
            confirmed = (minors if process.dying else minors & process.opened) - orphaned
            if confirmed:
                found[pid] = Holder(process, _dead_kind(process) or Kind.JOB, confirmed)

    held = {minor for holder in found.values() for minor in holder.minors}
    unexplained = frozenset(card.minor for card in cards if (card.used_mib or 0) > tolerance_mib) - held
    for process in processes.values():
        if process.pid in found:
            continue
        # A process in exit has lost its mappings and may have lost its descriptors, but not yet the memory.
        suspected = unexplained & process.opened if process.opened or process.container != vmid else unexplained
        if process.dying and suspected:
            found[process.pid] = Holder(process, Kind.EXITING, suspected)
        elif process.opened or process.mapped:
            found[process.pid] = Holder(process, Kind.MONITOR, process.opened | process.mapped)
    return tuple(found[pid] for pid in sorted(found))


def _by_mapping(processes: Mapping[int, Process], listed: Mapping[int, frozenset[int]]) -> dict[int, Holder]:
    """A monitor opens the device; only CUDA maps it."""
    found: dict[int, Holder] = {}
    forks = []
    for process in processes.values():
        if not process.mapped or (process.name in _DAEMONS and process.pid not in listed):
            continue
        minors = process.mapped | (listed.get(process.pid, _NONE) & process.opened)
        kind = _dead_kind(process)
        # The driver's threads do not survive a fork, so a fork that has one started CUDA itself.
        if kind or not process.forked or process.cuda_thread or process.pid in listed:
            found[process.pid] = Holder(process, kind or Kind.JOB, minors)
        else:
            forks.append(process)

    jobs = {pid: holder for pid, holder in found.items() if holder.kind is Kind.JOB}
    charged_to_dead = {minor for pid, minors in listed.items() if pid not in jobs for minor in minors}
    by_command = {(job.process.container, job.process.argv): pid for pid, job in jobs.items()}
    for fork in forks:
        nearest = next((parent.pid for parent in ancestors(fork, processes) if parent.pid in found), None)
        owner = nearest if nearest is None or nearest in jobs else found[nearest].owner
        if nearest is None and not fork.mapped & charged_to_dead:
            owner = by_command.get((fork.container, fork.argv))  # a live job's daemonised child
        found[fork.pid] = Holder(fork, Kind.WORKER if owner else Kind.ORPHAN, fork.mapped, owner)

    above = {parent.pid for job in jobs.values() for parent in ancestors(job.process, processes)}
    for pid in above & set(jobs):
        if pid not in listed and not processes[pid].maps_uvm:
            found[pid] = replace(jobs[pid], kind=Kind.LAUNCHER)
    return found


def _dead_kind(process: Process) -> Kind | None:
    if process.dying:
        return Kind.EXITING
    return Kind.ZOMBIE if process.leader_dead else None
