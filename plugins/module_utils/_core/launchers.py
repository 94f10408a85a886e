# SPDX-License-Identifier: GPL-3.0-or-later
"""Who started a job, and whether it is starting it again."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .model import Process, ancestors

_SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "csh", "tcsh"})
_SERVICES = re.compile(
    r"sshd.*|dropbear|tmux.*|(?i:screen)|mosh-server|login|systemd|crond?|atd|dockerd|containerd.*|slurmd"
)
_JUPYTER = re.compile(r"jupyter(-(lab|notebook|server|nbclassic|labhub)|lab|_server|hub(-singleuser)?)?|notebook")
_JUPYTER_BATCH = frozenset({"nbconvert", "execute", "run"})
LONGEST_PAUSE = 30.0


def is_jupyter(process: Process) -> bool:
    programs = [word.rpartition("/")[2] for word in process.argv[:3]]
    return any(_JUPYTER.fullmatch(program) for program in programs) and not _JUPYTER_BATCH & set(process.argv[:4])


def is_service(process: Process) -> bool:
    """Something that people work in or log in through. It is never ended for relaunching a job."""
    return bool(_SERVICES.fullmatch(process.name)) or is_jupyter(process) or _is_interactive_shell(process)


def _is_interactive_shell(process: Process) -> bool:
    if process.name not in _SHELLS or process.forked:  # a subshell only looks like its parent
        return False
    arguments = process.argv[1:]
    flags = "".join(word for word in arguments if re.fullmatch(r"-[a-zA-Z]+", word))
    editor_terminal = bool({"--init-file", "--rcfile"} & set(arguments))
    return "c" not in flags and ("i" in flags or editor_terminal or all(word.startswith("-") for word in arguments))


def may_relaunch(launcher: Process, init: int) -> bool:
    """Whether to wait and see. A real init adopts every orphan, and systemd's units are asked directly."""
    return launcher.name in _SHELLS if launcher.pid == init else not is_jupyter(launcher)


def unit_of(process: Process) -> str | None:
    """The system service in whose cgroup the process runs."""
    match = re.search(r"/system\.slice/(?:[^/]+\.slice/)*([\w:.@\\-]+\.service)(?:/|$)", process.cgroup)
    return match.group(1) if match else None


def pause_seconds(process: Process) -> float:
    """How long a `sleep N` between a loop's rounds lasts; 0 for anything else, or for a long one."""
    match = re.fullmatch(r"(?:\S*/)?sleep ([0-9]{1,4}(?:\.[0-9]+)?)s?", " ".join(process.argv))
    seconds = float(match.group(1)) if match else 0.0
    return seconds if seconds <= LONGEST_PAUSE else 0.0


@dataclass(frozen=True)
class Relaunch:
    launcher: Process
    branch: Process  # the launcher's new child, at or above the repeated command


@dataclass(frozen=True)
class Lineage:
    """The processes that we set out to end, with their ancestors up to the first service."""

    jobs: tuple[Process, ...]
    launchers: tuple[Process, ...]
    earlier: frozenset[tuple[int, int]]  # everything that ran before the first signal

    @classmethod
    def of(cls, jobs: Iterable[Process], processes: Mapping[int, Process]) -> Lineage:
        jobs = tuple(jobs)
        pids = {job.pid for job in jobs}
        launchers: dict[int, Process] = {}
        for job in jobs:
            for parent in ancestors(job, processes):
                if parent.pid not in pids:
                    launchers[parent.pid] = parent
                if is_service(parent):
                    break
        return cls(jobs, tuple(launchers.values()), frozenset(process.key for process in processes.values()))

    def surviving(self, processes: Mapping[int, Process]) -> list[Process]:
        now = (processes.get(launcher.pid) for launcher in self.launchers)
        return [process for process in now if process and process.key in self.earlier and not process.dying]

    def relaunches(self, processes: Mapping[int, Process]) -> list[Relaunch]:
        """New processes, under a surviving launcher, with the command of a job or launcher that has ended."""
        alive = {launcher.pid for launcher in self.surviving(processes)}
        commands = {ended.argv for ended in (*self.jobs, *self.launchers) if ended.pid not in alive and ended.argv}
        found: dict[int, Relaunch] = {}
        for process in processes.values():
            if process.key in self.earlier or process.dying or process.argv not in commands:
                continue
            branch = process
            for parent in ancestors(process, processes):
                if parent.key in self.earlier:
                    # A subshell has its parent's command line without having been started again.
                    subshell = process.forked and process.name in _SHELLS and process.argv == parent.argv
                    # Jupyter replaces a dead kernel with an idle one, which runs no cell by itself.
                    if parent.pid in alive and not subshell and not is_jupyter(parent):
                        found[branch.pid] = Relaunch(parent, branch)
                    break
                branch = parent
        return list(found.values())


def launcher_name(process: Process, processes: Mapping[int, Process]) -> str:
    parent = next(ancestors(process, processes), None)
    unit = unit_of(process)
    if unit and (parent is None or parent.name == "systemd"):
        return f"the systemd unit {unit}"
    return f"{parent}: {parent.command}" if parent else "a command from outside the container"
