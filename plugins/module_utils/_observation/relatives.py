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
from .._model.programs import SHELLS, Service, inline_script, program_of, service_of
from .._model.runs import RunScope, members_of

_MAX_SCRIPT_BYTES = 1 << 16
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_RANK_VARIABLES = (  # its number, how many there are, what names the run, and what only a launcher sets
    ("RANK", "WORLD_SIZE", ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"), "TORCHELASTIC_RUN_ID"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE",), "OMPI_COMM_WORLD_RANK"),
    ("PMI_RANK", "PMI_SIZE", ("PMI_KVSNAME",), "PMI_RANK"),
    ("SLURM_PROCID", "SLURM_NTASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID"), ""),
)


class Relatives:
    """Adds the details to a container's processes. Each is read again only after an exec, or with another socket."""

    def __init__(self, vmid: int | None, id_map: list[tuple[int, ...]], runs: Sequence[RunScope]) -> None:
        self._vmid, self._id_map = vmid, id_map
        self._runs = runs
        self._secrets = tuple({secret for run in runs for secret in run.secrets})
        self._known: dict[tuple[Any, ...], dict[str, Any]] = {}

    def described(self, processes: Mapping[int, Process], *, everyone: bool = False) -> ProcessTable:
        """Return the table with the details of the holders and their relatives, or of `everyone` in the container."""
        ours = ProcessTable({pid: each for pid, each in processes.items() if each.container == self._vmid})
        near = [each for each in ours.values() if each.mapped or each.dying or each.bare_control or each.cuda_libraries]
        members = members_of(self._runs, ours)
        near += [ours[pid] for pid in members]
        details = self._details_of(ours if everyone else _with_relatives(near, ours))
        for process in (process for process in near if procfs.is_frozen(process.cgroup)):
            details[process.pid] = {**details[process.pid], "frozen": True}
        changed = ours if self._secrets else details
        described = {
            pid: replace(ours[pid], secrets=self._secrets, run=members.get(pid, ""), **details.get(pid, {}))
            for pid in changed
        }
        return ProcessTable({**processes, **described})

    def _details_of(self, wanted: Mapping[int, Process]) -> dict[int, dict[str, Any]]:
        keys = {pid: (each.key, each.argv, each.sockets) for pid, each in wanted.items()}
        listeners: dict[str, tuple[set[str], set[str]]] = {}
        new = [pid for pid, key in keys.items() if key not in self._known]
        found = read_each(new, lambda pid: self._details(wanted[pid], listeners))[0] if new else {}
        self._known = {key: self._known.get(key) or found.get(pid, {}) for pid, key in keys.items()}
        return {pid: self._known[key] for pid, key in keys.items()}

    def _details(self, process: Process, listeners: dict[str, tuple[set[str], set[str]]]) -> dict[str, Any]:
        tid, pids = process.thread, procfs.namespace_pids(process.pid)
        network = procfs.link(f"/proc/{tid}/ns/net")
        # A service is a manager whatever it listens on, and the tables take long to read on a large machine.
        asks = bool(process.sockets) and not service_of(process)
        if asks and network not in listeners:
            listeners[network] = _listeners(tid)
        ports, local = listeners[network] if asks else (set(), set())
        variables = {} if process.unreadable else procfs.environment(tid)
        return {
            "uid": procfs.inner_uid(procfs.uid(process.pid), self._id_map),
            "inner_pids": tuple(pids if self._vmid is None else pids[1:]),
            "ports": process.sockets & ports,
            "listens_locally": bool(process.sockets & local),
            "rank": rank_of(variables),
            "notebook": variables.get("JPY_SESSION_NAME", "") if service_of(process) is Service.KERNEL else "",
            "script": _script(process) if process.name in SHELLS else "",
        }


def _with_relatives(near: list[Process], ours: ProcessTable) -> dict[int, Process]:
    """Return these with their ancestors, and all that descends from them or from an ancestor that is no service."""
    lines = [list(ours.ancestors(each)) for each in near]
    plain = [p for line in lines for p in itertools.takewhile(lambda p: not service_of(p) and p.ppid in ours, line)]
    return {each.pid: each for each in (*near, *itertools.chain(*lines), *ours.below([*near, *plain]))}


def rank_of(variables: Mapping[str, str]) -> Rank | None:
    def number_in(name: str) -> int | None:
        return int(variables[name]) if re.fullmatch("[0-9]{1,9}", variables.get(name, "")) else None

    local_count = next(filter(None, map(number_in, _LOCAL_COUNTS)), None)
    for number_name, count_name, run_names, launcher in _RANK_VARIABLES:
        number, count = number_in(number_name), number_in(count_name)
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
    """Tell it by the address at which the ranks meet. On one machine, launchers leave that at the loopback."""
    address = variables.get("MASTER_ADDR", "localhost")
    is_remote = address != "localhost" and not address.startswith(("127.", "::1"))
    return (is_remote and "NODE_RANK" in variables and variables.get("NNODES") != "1") or variables.get(
        "NODE_RANK", "0"
    ) != "0"


def _listeners(tid: int) -> tuple[set[str], set[str]]:
    """Return the sockets that listen in its network namespace: those of TCP, and local ones."""
    return {each.name for each in sockets.table(tid) if each.listens}, sockets.local_listeners(tid)


def _script(shell: Process) -> str:
    if (inline := inline_script(shell)) is not None:
        return inline
    name = f"/{program_of(shell.argv).script}"
    files = procfs.descriptors(shell.thread)
    number = next((number for number, path in files.items() if path.removesuffix(" (deleted)").endswith(name)), None)
    return "" if number is None else os.fsdecode(procfs.open_file(shell.thread, number, _MAX_SCRIPT_BYTES))
