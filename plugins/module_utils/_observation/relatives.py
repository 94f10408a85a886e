# SPDX-License-Identifier: GPL-3.0-or-later
"""A closer look at the holders and their relatives: what tells a launcher from a manager, and a rank from a job."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._linux import procfs, sockets
from .._linux.reading import read_each
from .._model.processes import Process, ProcessTable, Rank
from .._model.programs import Service, inline_script, is_shell, program_of, service_of
from .._model.runs import RunScope, members_of

_MAX_SCRIPT_BYTES = 1 << 16
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
# Each row has the variables for a rank's number, for the count of ranks and for the run's name, and the variable that
# only a launcher sets.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE", ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"), "TORCHELASTIC_RUN_ID"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE",), "OMPI_COMM_WORLD_RANK"),
    ("PMI_RANK", "PMI_SIZE", ("PMI_KVSNAME",), "PMI_RANK"),
    ("SLURM_PROCID", "SLURM_NTASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID"), ""),
)


class Relatives:
    """Adds details to a container's processes.

    The details of a process are read again only after an exec, or when its sockets have changed.
    """

    def __init__(self, vmid: int | None, id_map: list[tuple[int, ...]], runs: Sequence[RunScope]) -> None:
        self._vmid = vmid
        self._id_map = id_map
        self._runs = runs
        self._secrets = tuple({secret for run in runs for secret in run.secrets})
        self._known: dict[tuple[Any, ...], dict[str, Any]] = {}

    def described(self, processes: Mapping[int, Process], *, everyone: bool = False) -> ProcessTable:
        """Return the table with the details of the holders and their relatives, or of `everyone` in the container."""
        ours = ProcessTable({pid: process for pid, process in processes.items() if process.container == self._vmid})
        near = [process for process in ours.values() if _may_hold_a_card(process)]
        members = members_of(self._runs, ours)
        near += [ours[pid] for pid in members]
        details = self._details_of(ours if everyone else _with_relatives(near, ours))
        for process in near:
            if procfs.is_frozen(process.cgroup):
                details[process.pid] = {**details[process.pid], "frozen": True}
        changed = ours if self._secrets else details
        described = {
            pid: replace(ours[pid], secrets=self._secrets, run=members.get(pid, ""), **details.get(pid, {}))
            for pid in changed
        }
        return ProcessTable({**processes, **described})

    def _details_of(self, wanted: Mapping[int, Process]) -> dict[int, dict[str, Any]]:
        keys = {pid: (process.key, process.argv, process.sockets) for pid, process in wanted.items()}
        listeners: dict[str, tuple[set[str], set[str]]] = {}
        new = [pid for pid, key in keys.items() if key not in self._known]
        fresh = read_each(new, lambda pid: self._details(wanted[pid], listeners))[0] if new else {}
        self._known = {key: self._known.get(key) or fresh.get(pid, {}) for pid, key in keys.items()}
        return {pid: self._known[key] for pid, key in keys.items()}

    def _details(self, process: Process, listeners: dict[str, tuple[set[str], set[str]]]) -> dict[str, Any]:
        tid = process.thread
        pids = procfs.namespace_pids(process.pid)
        network = procfs.link(f"/proc/{tid}/ns/net")
        # A service is a manager whatever it listens on, and the tables take long to read on a large machine.
        needs_listeners = bool(process.sockets) and not service_of(process)
        if needs_listeners and network not in listeners:
            listeners[network] = _listeners(tid)
        ports, local = listeners[network] if needs_listeners else (set(), set())
        variables = {} if process.unreadable else procfs.environment(tid)
        return {
            "uid": procfs.inner_uid(procfs.uid(process.pid), self._id_map),
            "inner_pids": tuple(pids if self._vmid is None else pids[1:]),
            "ports": process.sockets & ports,
            "listens_locally": bool(process.sockets & local),
            "rank": rank_of(variables),
            "notebook": variables.get("JPY_SESSION_NAME", "") if service_of(process) is Service.KERNEL else "",
            "script": _script(process) if is_shell(process) else "",
        }


def _may_hold_a_card(process: Process) -> bool:
    return bool(process.mapped) or process.dying or process.bare_control or process.cuda_libraries


def _with_relatives(near: list[Process], ours: ProcessTable) -> dict[int, Process]:
    """Return the `near` processes with their ancestors and their descendants, by pid.

    The other descendants of those ancestors are included too, as far up as the ancestors could be launchers.
    """

    def may_be_a_launcher(parent: Process) -> bool:
        return not service_of(parent) and parent.ppid in ours

    lineages = [list(ours.ancestors(process)) for process in near]
    launchers = [parent for lineage in lineages for parent in itertools.takewhile(may_be_a_launcher, lineage)]
    relatives = (*near, *itertools.chain(*lineages), *ours.below([*near, *launchers]))
    return {process.pid: process for process in relatives}


def rank_of(variables: Mapping[str, str]) -> Rank | None:
    """Return a process's place in a distributed run by its environment, or None if it has none."""

    def number_in(name: str) -> int | None:
        return int(variables[name]) if re.fullmatch("[0-9]{1,9}", variables.get(name, "")) else None

    local_count = next((count for count in map(number_in, _LOCAL_COUNTS) if count), None)
    for number_name, count_name, run_names, launcher in _RANK_VARIABLES:
        number = number_in(number_name)
        count = number_in(count_name)
        if number is not None and count is not None:
            run = " ".join(variables.get(name, "") for name in run_names)
            is_spread = local_count < count if local_count else _is_on_several_machines(variables)
            return Rank(number, count, run, launcher in variables, local_count == count, is_spread)
    return _rank_by_machine(variables, number_in("NODE_RANK"), number_in("LOCAL_RANK"), number_in("WORLD_SIZE"))


def _rank_by_machine(
    variables: Mapping[str, str], machine: int | None, local: int | None, count: int | None
) -> Rank | None:
    """Return the rank of a process of Lightning's own launcher, which sets no RANK."""
    if machine is None or not (machine or _is_on_several_machines(variables)):
        return None
    run = f"{variables.get('MASTER_ADDR')} {variables.get('MASTER_PORT')}"
    return Rank(local or 0, count or 1, run, launched=False, some_elsewhere=True)


def _is_on_several_machines(variables: Mapping[str, str]) -> bool:
    """Tell whether a rank's environment shows that its run is on several machines.

    Either this machine is not the first, or the ranks meet at an address other than the loopback, where launchers
    leave it on one machine.
    """
    if variables.get("NODE_RANK", "0") != "0":
        return True
    address = variables.get("MASTER_ADDR", "localhost")
    is_remote = address != "localhost" and not address.startswith(("127.", "::1"))
    return is_remote and "NODE_RANK" in variables and variables.get("NNODES") != "1"


def _listeners(tid: int) -> tuple[set[str], set[str]]:
    """Return the names of the TCP sockets and of the Unix sockets that listen in the thread's network namespace."""
    return {socket.name for socket in sockets.tcp_table(tid) if socket.listens}, sockets.local_listeners(tid)


def _script(shell: Process) -> str:
    """Return the text that a shell is running, from its command line or from its open script."""
    if (inline := inline_script(shell)) is not None:
        return inline
    name = f"/{program_of(shell.argv).script}"
    files = procfs.descriptors(shell.thread)
    number = next((number for number, path in files.items() if path.removesuffix(" (deleted)").endswith(name)), None)
    return "" if number is None else os.fsdecode(procfs.open_file(shell.thread, number, _MAX_SCRIPT_BYTES))
