# SPDX-License-Identifier: GPL-3.0-or-later
"""Telling jobs, their workers, leftovers and monitors apart, from evidence."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from .._model.cards import Card
from .._model.jobs import Holder, Kind
from .._model.processes import Process, ProcessTable
from .._model.programs import Service, is_mps_server, service_of
from .abandoned import has_lost_its_pool

_NONE: frozenset[int] = frozenset()
Key = tuple[int, int]
Listed = Mapping[int, frozenset[int]]  # the cards on which NVML lists each pid


def classify(
    processes: ProcessTable, cards: Sequence[Card], vmid: int | None, tolerance_mib: int, stranded: Collection[Key] = ()
) -> tuple[Holder, ...]:
    """Return a holder for each process that has a card open or mapped, or is exiting with one."""
    listed: dict[int, frozenset[int]] = {}
    for card in cards:
        for pid in card.clients:
            listed[pid] = listed.get(pid, _NONE) | {card.minor}
    holders = _by_mapping(processes, listed)
    holders.update(_by_listing(processes, listed, holders))
    holders.update(_stranded_among(holders, processes, stranded))
    held = {minor for holder in holders.values() for minor in holder.minors}
    unexplained = [card for card in cards if (card.used_mib or 0) > tolerance_mib and card.minor not in held]
    holders.update(
        _by_suspicion((process for pid, process in processes.items() if pid not in holders), unexplained, vmid)
    )
    return tuple(holders[pid] for pid in sorted(holders))


def _stranded_among(
    holders: Mapping[int, Holder], processes: ProcessTable, known_stranded: Collection[Key]
) -> dict[int, Holder]:
    """Return, as orphans, the live holders that nobody can give work again."""

    def is_stranded(process: Process) -> bool:
        lineage = (process, *processes.ancestors(process))
        return process.key in known_stranded or any(has_lost_its_pool(member, processes) for member in lineage)

    return {
        pid: Holder(holder.process, Kind.ORPHAN, holder.minors)
        for pid, holder in holders.items()
        if holder.live and is_stranded(holder.process)
    }


def _by_listing(processes: ProcessTable, listed: Listed, by_mapping: Mapping[int, Holder]) -> dict[int, Holder]:
    """Return the holders that NVML names and that have no card mapped."""
    # The pid listed for an orphan's memory is its dead parent's, and may now be anybody's.
    orphaned = {minor for holder in by_mapping.values() if holder.kind is Kind.ORPHAN for minor in holder.minors}
    holders = {}
    for pid in listed.keys() & processes.keys() - by_mapping.keys():
        process = processes[pid]
        minors = listed[pid] if process.dying else listed[pid] & process.opened
        if confirmed := minors - orphaned:
            holders[pid] = Holder(process, _kind_by_state(process) or Kind.JOB, confirmed)
    return holders


def _by_suspicion(others: Iterable[Process], unexplained: Sequence[Card], vmid: int | None) -> dict[int, Holder]:
    """Return holders for the processes that may have the memory of the `unexplained` cards, and for the monitors."""
    minors = frozenset(card.minor for card in unexplained)
    large = frozenset(card.minor for card in unexplained if not card.may_be_idle)
    holders = {}
    for process in others:
        # A process in exit has lost its mappings and may have lost its descriptors, but not yet the memory.
        suspected = minors & process.opened if process.opened or process.container != vmid else minors
        if process.dying and suspected:
            holders[process.pid] = Holder(process, Kind.EXITING, suspected)
        elif large and process.container == vmid and may_have_imported(process):
            holders[process.pid] = Holder(process, Kind.JOB, large)
        elif process.opened | process.mapped:
            holders[process.pid] = Holder(process, Kind.MONITOR, process.opened | process.mapped)
    return holders


def may_have_imported(process: Process) -> bool:
    """Tell whether the process may hold memory that was passed to it as a file descriptor.

    Such memory shows as nothing but an open nvidiactl.
    """
    return process.bare_control and not process.mapped and not service_of(process)


def _by_mapping(processes: ProcessTable, listed: Listed) -> dict[int, Holder]:
    """Return the holders that have a card mapped. A monitor opens the device; only CUDA maps it."""
    holders: dict[int, Holder] = {}
    forks = []
    for process in processes.values():
        if not process.mapped or _only_looks(process, listed):
            continue
        kind = _kind_by_state(process)
        minors = process.mapped | (listed.get(process.pid, _NONE) & process.opened)
        # The driver's threads do not survive a fork, so a fork that has such a thread has started CUDA itself.
        if kind or not process.forked or process.cuda_thread or process.pid in listed:
            holders[process.pid] = Holder(process, kind or Kind.JOB, minors)
        else:
            forks.append(process)
    launchers = _launchers_among(holders, processes, listed)
    return {**_with_forks(holders, forks, processes, listed), **launchers}


def _launchers_among(holders: Mapping[int, Holder], processes: ProcessTable, listed: Listed) -> dict[int, Holder]:
    """Return, as launchers, the holders that have started CUDA and another holder, but have no context themselves."""
    above = {parent.pid for holder in holders.values() for parent in processes.ancestors(holder.process)}
    return {
        pid: replace(holders[pid], kind=Kind.LAUNCHER)
        for pid in above & holders.keys() - listed.keys()
        if holders[pid].kind is Kind.JOB and not processes[pid].maps_uvm
    }


def _with_forks(
    holders: Mapping[int, Holder], forks: Sequence[Process], processes: ProcessTable, listed: Listed
) -> dict[int, Holder]:
    """Return the holders with each fork added: as a worker of its job, or as an orphan if that job is dead."""
    with_forks = dict(holders)
    jobs = {pid: holder.process for pid, holder in holders.items() if holder.kind is Kind.JOB}
    job_below = {parent.pid: pid for pid, job in jobs.items() for parent in processes.ancestors(job)}
    charged_to_dead = {minor for pid in listed.keys() - jobs.keys() for minor in listed[pid]}
    by_command = {(job.container, job.argv): pid for pid, job in jobs.items()}

    def owner_of(fork: Process) -> int | None:
        nearest = next((parent.pid for parent in processes.ancestors(fork) if parent.pid in with_forks), None)
        if nearest is not None:
            return nearest if nearest in jobs else with_forks[nearest].owner
        # A live job's daemonised child has its command line.
        return None if fork.mapped & charged_to_dead else by_command.get((fork.container, fork.argv))

    for fork in forks:
        owner = owner_of(fork) or job_below.get(fork.pid)
        with_forks[fork.pid] = Holder(fork, Kind.WORKER if owner else Kind.ORPHAN, fork.mapped, owner)
    return with_forks


def _only_looks(process: Process, listed: Mapping[int, frozenset[int]]) -> bool:
    """Tell whether the process is a server or one of NVIDIA's daemons that has only counted the cards.

    Its name spares it only as long as it has no context.
    """
    service = service_of(process)
    has_context = process.pid in listed or (process.maps_uvm and service is not Service.DRIVER)
    return service not in (None, Service.KERNEL) and not has_context


def _kind_by_state(process: Process) -> Kind | None:
    if process.dying:
        return Kind.EXITING
    if process.leader_dead:
        return Kind.ZOMBIE
    return Kind.MPS_SERVER if is_mps_server(process) else None


def by_contexts(holders: Sequence[Holder], cards: Sequence[Card], processes: ProcessTable) -> tuple[Holder, ...]:
    """Narrow each live holder to the cards on which it has settled. CUDA touches every card that it can see."""
    contexts: dict[int, set[int]] = {}  # by pid, the minors on which NVML lists a holder
    contexts_below: dict[int, set[int]] = {}  # and those on which it lists a process's descendants
    for holder in holders:
        pid = holder.process.pid
        contexts[pid] = {card.minor for card in cards if pid in card.clients}
        for parent in processes.ancestors(holder.process):
            contexts_below.setdefault(parent.pid, set()).update(contexts[pid])

    def narrowed(holder: Holder) -> Holder:
        if not holder.live:
            return holder
        pid = holder.process.pid
        settled = contexts_below.get(pid) if holder.kind is Kind.LAUNCHER else contexts.get(holder.owner or pid)
        visible = {card.minor for card in cards if card.uuid in holder.process.visible}
        return replace(holder, minors=frozenset(settled or visible or holder.minors))

    return tuple(map(narrowed, holders))
