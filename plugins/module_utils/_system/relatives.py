# SPDX-License-Identifier: GPL-3.0-or-later
"""A closer look at the holders and their relatives: what tells a launcher from a manager, and a rank from a job."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._core.model import Process, Rank, Tree, ancestors
from .._core.programs import SHELLS, program_of, service_of
from . import procfs
from .scan import read_each

_MAX_SCRIPT_BYTES = 1 << 16
_RANK_VARIABLES = (  # its number, how many there are, what names the run, and what only a launcher sets
    ("RANK", "WORLD_SIZE", "MASTER_PORT", "TORCHELASTIC_RUN_ID"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_RANK", "PMI_SIZE", "PMI_KVSNAME", "PMI_RANK"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_JOB_ID", ""),
)


class Relatives:
    """Each is read once, and again if it has run another program or opened another socket."""

    def __init__(self, vmid: int | None, id_map: list[tuple[int, ...]]) -> None:
        self._vmid, self._id_map = vmid, id_map
        self._known: dict[tuple[Any, ...], dict[str, Any]] = {}

    def described(self, processes: Mapping[int, Process]) -> dict[int, Process]:
        ours = {pid: each for pid, each in processes.items() if each.container == self._vmid}
        near = [each for each in ours.values() if each.mapped or each.dying or each.bare_control or each.cuda_libraries]
        lines = [list(ancestors(each, ours)) for each in near]
        plain = [p for line in lines for p in itertools.takewhile(lambda p: not service_of(p) and p.ppid in ours, line)]
        wanted = {each.pid: each for each in (*near, *itertools.chain(*lines), *Tree(ours).below([*near, *plain]))}
        keys = {pid: (each.key, each.argv, each.sockets) for pid, each in wanted.items()}
        listeners: dict[str, tuple[set[str], set[str]]] = {}
        new = [pid for pid, key in keys.items() if key not in self._known]
        found = read_each(new, lambda pid: self._details(wanted[pid], listeners))[0] if new else {}
        self._known = {key: self._known.get(key) or found.get(pid, {}) for pid, key in keys.items()}
        described = {pid: replace(each, **self._known[keys[pid]]) for pid, each in wanted.items()}
        return {
            **processes,
            **described,
            **{p.pid: replace(described[p.pid], frozen=True) for p in near if _is_frozen(p)},
        }

    def _details(self, process: Process, listeners: dict[str, tuple[set[str], set[str]]]) -> dict[str, Any]:
        tid, pids = process.thread, procfs.namespace_pids(process.pid)
        network = procfs.link(f"/proc/{tid}/ns/net")
        # A service is a manager whatever it listens on, and the tables take long to read on a large machine.
        asks = bool(process.sockets) and not service_of(process)
        if asks and network not in listeners:
            listeners[network] = _listeners(tid)
        ports, local = listeners[network] if asks else (set(), set())
        return {
            "uid": procfs.inner_uid(procfs.uid(process.pid), self._id_map),
            "inner_pids": tuple(pids if self._vmid is None else pids[1:]),
            "ports": process.sockets & ports,
            "listens_locally": bool(process.sockets & local),
            "rank": None if process.unreadable else rank_of(procfs.environment(tid)),
            "script": _script(process) if process.name in SHELLS else "",
        }


def rank_of(variables: Mapping[str, str]) -> Rank | None:
    for number, count, run, launcher in _RANK_VARIABLES:
        if all(re.fullmatch("[0-9]{1,9}", variables.get(name, "")) for name in (number, count)):
            return Rank(int(variables[number]), int(variables[count]), variables.get(run, ""), launcher in variables)
    return None


def _listeners(tid: int) -> tuple[set[str], set[str]]:
    """The sockets that listen in its network namespace: those of TCP, and local ones."""
    tcp = procfs.text(f"/proc/{tid}/net/tcp") + procfs.text(f"/proc/{tid}/net/tcp6")
    ports = re.findall(r"^ *\d+: \S+ \S+ 0A(?: +\S+){5} +(\d+)", tcp, re.MULTILINE)
    local = re.findall(r"^\S+ \S+ \S+ 00010000 \S+ \S+ +(\d+)", procfs.text(f"/proc/{tid}/net/unix"), re.MULTILINE)
    return {f"socket:[{inode}]" for inode in ports}, {f"socket:[{inode}]" for inode in local}


def _script(shell: Process) -> str:
    flags = [at for at, word in enumerate(shell.argv[:-1]) if re.fullmatch(r"-[a-zA-Z]*c", word)]
    if flags:
        return shell.argv[flags[0] + 1]
    name = f"/{program_of(shell.argv).script}"
    files = procfs.descriptors(shell.thread)
    number = next((number for number, path in files.items() if path.removesuffix(" (deleted)").endswith(name)), None)
    return "" if number is None else os.fsdecode(procfs.open_file(shell.thread, number, _MAX_SCRIPT_BYTES))


def _is_frozen(process: Process) -> bool:
    return b"frozen 1" in procfs.read(f"/sys/fs/cgroup{process.cgroup}/cgroup.events")
