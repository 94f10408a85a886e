# SPDX-License-Identifier: GPL-3.0-or-later
"""Telling jobs, their workers, leftovers and monitors apart, from evidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._model.cards import Card
from .._model.jobs import Holder, Kind
from .._model.processes import Process, ProcessTable
from .._model.programs import Service, is_mps_server, service_of

_ENGINE_TITLES = ("VLLM::", "sglang::")
_NONE: frozenset[int] = frozenset()


def classify(
    processes: ProcessTable, cards: Sequence[Card], vmid: int | None, tolerance_mib: int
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
                found[pid] = Holder(process, _kind_by_state(process) or Kind.JOB, confirmed)
    for pid, holder in found.items():
        line = (holder.process, *processes.ancestors(holder.process))
        if holder.live and any(_is_stranded(each, processes) for each in line):
            found[pid] = Holder(holder.process, Kind.ORPHAN, holder.minors)

    held = {minor for holder in found.values() for minor in holder.minors}
    unexplained = frozenset(card.minor for card in cards if (card.used_mib or 0) > tolerance_mib) - held
    large = unexplained - {card.minor for card in cards if card.may_be_idle}
    for process in processes.values():
        if process.pid in found:
            continue
        # A process in exit has lost its mappings and may have lost its descriptors, but not yet the memory.
        suspected = unexplained & process.opened if process.opened or process.container != vmid else unexplained
        if process.dying and suspected:
            found[process.pid] = Holder(process, Kind.EXITING, suspected)
        elif large and process.container == vmid and may_have_imported(process):
            found[process.pid] = Holder(process, Kind.JOB, large)
        elif process.opened or process.mapped:
            found[process.pid] = Holder(process, Kind.MONITOR, process.opened | process.mapped)
    return tuple(found[pid] for pid in sorted(found))


def may_have_imported(process: Process) -> bool:
    """Memory that was passed as a file descriptor shows as nothing but an open nvidiactl."""
    return process.bare_control and not process.mapped and not service_of(process)


def _by_mapping(processes: ProcessTable, listed: Mapping[int, frozenset[int]]) -> dict[int, Holder]:
    """A monitor opens the device; only CUDA maps it."""
    found: dict[int, Holder] = {}
    forks = []
    for process in processes.values():
        if not process.mapped or _only_looks(process, listed):
            continue
        minors = process.mapped | (listed.get(process.pid, _NONE) & process.opened)
        kind = _kind_by_state(process)
        # The driver's threads do not survive a fork, so a fork that has one started CUDA itself.
        if kind or not process.forked or process.cuda_thread or process.pid in listed:
            found[process.pid] = Holder(process, kind or Kind.JOB, minors)
        else:
            forks.append(process)

    jobs = {pid: holder for pid, holder in found.items() if holder.kind is Kind.JOB}
    job_below = {parent.pid: pid for pid, job in jobs.items() for parent in processes.ancestors(job.process)}
    above = {parent.pid for holder in found.values() for parent in processes.ancestors(holder.process)}
    charged_to_dead = {minor for pid, minors in listed.items() if pid not in jobs for minor in minors}
    by_command = {(job.process.container, job.process.argv): pid for pid, job in jobs.items()}
    for fork in forks:
        nearest = next((parent.pid for parent in processes.ancestors(fork) if parent.pid in found), None)
        owner = nearest if nearest is None or nearest in jobs else found[nearest].owner
        if nearest is None and not fork.mapped & charged_to_dead:
            owner = by_command.get((fork.container, fork.argv))  # a live job's daemonised child
        owner = owner or job_below.get(fork.pid)
        found[fork.pid] = Holder(fork, Kind.WORKER if owner else Kind.ORPHAN, fork.mapped, owner)

    for pid in above & set(jobs):
        if pid not in listed and not processes[pid].maps_uvm:
            found[pid] = replace(jobs[pid], kind=Kind.LAUNCHER)
    return found


def _only_looks(process: Process, listed: Mapping[int, frozenset[int]]) -> bool:
    """A server or one of NVIDIA's daemons that has counted the cards. Its name spares it only without a context."""
    service = service_of(process)
    has_context = process.pid in listed or (process.maps_uvm and service is not Service.DRIVER)
    return service not in (None, Service.KERNEL) and not has_context


def _is_stranded(process: Process, processes: ProcessTable) -> bool:
    """A worker of Python's multiprocessing whose parent has died. A living one keeps a pipe to it."""
    spawned = process.argv[-1:] == ("--multiprocessing-fork",) or any(
        word.startswith(("from multiprocessing.forkserver import", "import sys; from multiprocessing.forkserver"))
        for word in process.argv[1:]
    )
    titled = "".join(process.argv[:1]).startswith(_ENGINE_TITLES)
    parent = processes.parent(process) if spawned or titled else None
    if parent is None or parent.unreadable or process.session == process.pid or set(parent.pipes) & set(process.pipes):
        return False
    if not parent.is_an_init and service_of(parent) not in (Service.INIT, Service.SYSTEMD):
        return False
    # A title has overwritten the command line. Then the sign is a pipe whose other end is gone.
    connected = {pipe for each in processes.values() if each is not process and not each.forked for pipe in each.pipes}
    return spawned or any(process.pipes.count(pipe) == 1 and pipe not in connected for pipe in process.pipes)


def _kind_by_state(process: Process) -> Kind | None:
    if process.dying:
        return Kind.EXITING
    if process.leader_dead:
        return Kind.ZOMBIE
    return Kind.MPS_SERVER if is_mps_server(process) else None


def by_contexts(users: Sequence[Holder], cards: Sequence[Card], processes: ProcessTable) -> tuple[Holder, ...]:
    """CUDA touches every card that it can see. A live job that has settled on some is in the way only there."""
    contexts: dict[int, set[int]] = {}
    for user in users:
        own = {card.minor for card in cards if user.process.pid in card.clients}
        contexts.setdefault(user.process.pid, set()).update(own)
        for parent in processes.ancestors(user.process) if own else ():
            contexts.setdefault(-parent.pid, set()).update(own)

    def narrowed(user: Holder) -> Holder:
        pid = user.process.pid
        found = contexts.get({Kind.WORKER: user.owner or pid, Kind.LAUNCHER: -pid}.get(user.kind, pid))
        visible = {card.minor for card in cards if card.uuid in user.process.visible}
        return replace(user, minors=frozenset(found or visible or user.minors)) if user.live else user

    return tuple(map(narrowed, users))
