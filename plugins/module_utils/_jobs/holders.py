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
    """Return everything that has a card open or mapped, or is on its way out with one."""
    listed: dict[int, frozenset[int]] = {}
    for card in cards:
        for pid in card.clients:
            listed[pid] = listed.get(pid, _NONE) | {card.minor}
    found = _by_mapping(processes, listed)
    found.update(_by_listing(processes, listed, found))
    found.update(_stranded_among(found, processes, stranded))
    held = {minor for holder in found.values() for minor in holder.minors}
    unexplained = [card for card in cards if (card.used_mib or 0) > tolerance_mib and card.minor not in held]
    found.update(_by_suspicion((each for pid, each in processes.items() if pid not in found), unexplained, vmid))
    return tuple(found[pid] for pid in sorted(found))


def _stranded_among(found: Mapping[int, Holder], processes: ProcessTable, known: Collection[Key]) -> dict[int, Holder]:
    """Return, as orphans, the live holders that nobody can give work again."""

    def is_stranded(process: Process) -> bool:
        line = (process, *processes.ancestors(process))
        return process.key in known or any(has_lost_its_pool(each, processes) for each in line)

    live = {pid: each for pid, each in found.items() if each.live}
    return {
        pid: Holder(each.process, Kind.ORPHAN, each.minors) for pid, each in live.items() if is_stranded(each.process)
    }


def _by_listing(processes: ProcessTable, listed: Listed, mapping: Mapping[int, Holder]) -> dict[int, Holder]:
    """Return the holders that NVML names and that have no card mapped."""
    # The pid listed for an orphan's memory is its dead parent's, and may now be anybody's.
    orphaned = {minor for holder in mapping.values() if holder.kind is Kind.ORPHAN for minor in holder.minors}
    found = {}
    for pid in listed.keys() & processes.keys() - mapping.keys():
        process = processes[pid]
        if confirmed := (listed[pid] if process.dying else listed[pid] & process.opened) - orphaned:
            found[pid] = Holder(process, _kind_by_state(process) or Kind.JOB, confirmed)
    return found


def _by_suspicion(others: Iterable[Process], unexplained: Sequence[Card], vmid: int | None) -> dict[int, Holder]:
    """Return those that may have the memory of the `unexplained` cards, and the monitors."""
    minors = frozenset(card.minor for card in unexplained)
    large = frozenset(card.minor for card in unexplained if not card.may_be_idle)
    found = {}
    for process in others:
        # A process in exit has lost its mappings and may have lost its descriptors, but not yet the memory.
        suspected = minors & process.opened if process.opened or process.container != vmid else minors
        if process.dying and suspected:
            found[process.pid] = Holder(process, Kind.EXITING, suspected)
        elif large and process.container == vmid and may_have_imported(process):
            found[process.pid] = Holder(process, Kind.JOB, large)
        elif process.opened | process.mapped:
            found[process.pid] = Holder(process, Kind.MONITOR, process.opened | process.mapped)
    return found


def may_have_imported(process: Process) -> bool:
    """Memory that was passed as a file descriptor shows as nothing but an open nvidiactl."""
    return process.bare_control and not process.mapped and not service_of(process)


def _by_mapping(processes: ProcessTable, listed: Listed) -> dict[int, Holder]:
    """Return the holders that have a card mapped. A monitor opens the device; only CUDA maps it."""
    found: dict[int, Holder] = {}
    forks = []
    for process in (each for each in processes.values() if each.mapped and not _only_looks(each, listed)):
        kind, minors = _kind_by_state(process), process.mapped | (listed.get(process.pid, _NONE) & process.opened)
        # The driver's threads do not survive a fork, so a fork that has one started CUDA itself.
        if kind or not process.forked or process.cuda_thread or process.pid in listed:
            found[process.pid] = Holder(process, kind or Kind.JOB, minors)
        else:
            forks.append(process)
    launchers = _launchers_among(found, processes, listed)
    return {**_with_forks(found, forks, processes, listed), **launchers}


def _launchers_among(found: Mapping[int, Holder], processes: ProcessTable, listed: Listed) -> dict[int, Holder]:
    """Return those that have started CUDA and another holder, and have no context themselves."""
    above = {parent.pid for holder in found.values() for parent in processes.ancestors(holder.process)}
    return {
        pid: replace(found[pid], kind=Kind.LAUNCHER)
        for pid in above & found.keys() - listed.keys()
        if found[pid].kind is Kind.JOB and not processes[pid].maps_uvm
    }


def _with_forks(
    holders: Mapping[int, Holder], forks: Sequence[Process], processes: ProcessTable, listed: Listed
) -> dict[int, Holder]:
    """Add each fork: as a worker of the job that it belongs to, or as an orphan if that is dead."""
    found, jobs = dict(holders), {pid: each.process for pid, each in holders.items() if each.kind is Kind.JOB}
    job_below = {parent.pid: pid for pid, job in jobs.items() for parent in processes.ancestors(job)}
    charged_to_dead = {minor for pid in listed.keys() - jobs.keys() for minor in listed[pid]}
    by_command = {(job.container, job.argv): pid for pid, job in jobs.items()}

    def owner_of(fork: Process) -> int | None:
        nearest = next((parent.pid for parent in processes.ancestors(fork) if parent.pid in found), None)
        if nearest is not None:
            return nearest if nearest in jobs else found[nearest].owner
        # A live job's daemonised child has its command line.
        return None if fork.mapped & charged_to_dead else by_command.get((fork.container, fork.argv))

    for fork in forks:
        owner = owner_of(fork) or job_below.get(fork.pid)
        found[fork.pid] = Holder(fork, Kind.WORKER if owner else Kind.ORPHAN, fork.mapped, owner)
    return found


def _only_looks(process: Process, listed: Mapping[int, frozenset[int]]) -> bool:
    """A server or one of NVIDIA's daemons that has counted the cards. Its name spares it only without a context."""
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
    own = {each.process.pid: {card.minor for card in cards if each.process.pid in card.clients} for each in holders}
    below: dict[int, set[int]] = {}
    for holder in holders:
        for parent in processes.ancestors(holder.process):
            below.setdefault(parent.pid, set()).update(own[holder.process.pid])

    def narrowed(holder: Holder) -> Holder:
        pid = holder.process.pid
        found = below.get(pid) if holder.kind is Kind.LAUNCHER else own.get(holder.owner or pid)
        visible = {card.minor for card in cards if card.uuid in holder.process.visible}
        return replace(holder, minors=frozenset(found or visible or holder.minors)) if holder.live else holder

    return tuple(map(narrowed, holders))
