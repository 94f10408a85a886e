# SPDX-License-Identifier: GPL-3.0-or-later
"""What a process's name and command line say of it. A name may spare a process, and never condemns one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from .processes import Process, ProcessTable

SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "csh", "tcsh"})
_INTERPRETER = re.compile(r"i?python[\d.]*t?|pypy[\d.]*|node|perl|ruby|julia|Rscript|(?:ba|da|a|z|k)?sh")
_CONSOLES = re.compile(r"(?i)(pt)?ipython[\d.]*|ptpython|bpython|xonsh|n?vim?(\.\w+)?|emacs.*")
LAUNCH_PREFIX = "cleanslate-launch-"
LAUNCH_MARK = "CLEANSLATE_GPU_LAUNCH"  # a variable by which we know to mask a job's variables where we lack its record
_SHELL_OPTION_WITH_A_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")
_PASSIVE = ("sleep", "tee", "tail")
_TAKES_A_VALUE = ("-X", "-W", "-o", "--check-hash-based-pycs")


class Service(Enum):
    """Something that people work in, log in through, or have run their programs."""

    INIT = "init"
    SYSTEMD = "systemd"
    SUPERVISORD = "supervisord"
    PM2 = "pm2"
    DOCKER = "docker"
    PODMAN = "podman"
    MPS = "mps"
    CRON = "cron"
    LOGIN = "login"
    PROMPT = "prompt"
    JUPYTER = "jupyter"
    KERNEL = "kernel"
    SERVER = "server"
    SUPERVISOR = "supervisor"  # one that we cannot ask
    DRIVER = "driver"


_BY_NAME = {  # as `comm` cuts it
    Service.INIT: r"init|tini.*|dumb-init|docker-init|catatonit|podman-init|openrc-init|runit|s6-svscan",
    Service.SYSTEMD: r"systemd",
    Service.PM2: r"PM2 v.*",
    Service.DOCKER: r"dockerd|containerd.*",
    Service.PODMAN: r"conmon",
    Service.CRON: r"crond?|atd|anacron",
    Service.LOGIN: r"sshd.*|dropbear|tmux.*|(?i:screen)|mosh-server|login|zellij|slurmd|slurmstepd",
    Service.SUPERVISOR: r"runsv|runsvdir|s6-supervise|supervise-daemo|raylet|pueued",
    Service.DRIVER: r"nvidia-persiste|nv-fabricmanage|nv-hostengine|nvidia-imex|nvidia-powerd|dcgm-exporter",
}
_BY_PROGRAM = {
    Service.SUPERVISORD: r"(supervisor\.)?supervisord",
    Service.MPS: r"nvidia-cuda-mps-control",
    Service.KERNEL: r"ipykernel(_launcher)?",
    Service.JUPYTER: r"jupyter( |-|_)?(lab|notebook|server|nbclassic|labhub|hub(-singleuser)?)(\.\w+)?|notebook",
    Service.SERVER: r"ollama serve|tensorboard(\.main)?",
}


def _one_pattern(patterns: Mapping[Service, str]) -> re.Pattern[str]:
    """Join the patterns into one, in which the name of the matching group is that of the service."""
    return re.compile("|".join(f"(?P<{service.name}>{pattern})" for service, pattern in patterns.items()))


_NAMES = _one_pattern(_BY_NAME)
_PROGRAMS = _one_pattern(_BY_PROGRAM)


class Program(NamedTuple):
    """What a command line runs, whatever its flags: `python3 -u run.py train --lr 1` is `run.py`, `train`."""

    script: str
    subcommand: str = ""


def program_of(argv: Sequence[str]) -> Program:
    words = list(argv)
    if words and is_interpreter(words[0]):
        del words[0]
        while words and words[0].startswith("-"):
            flag = words.pop(0)
            if re.fullmatch(r"-[a-zA-Z]*c", flag):
                return Program("")
            if module := re.fullmatch(r"-[bBdEiIOPqsSuv]*m(.+)", flag):
                words.insert(0, module[1])
            elif flag in _TAKES_A_VALUE:
                del words[:1]
    script, following = [*words, "", ""][:2]
    return Program(script.rpartition("/")[2], following if re.fullmatch(r"[a-z][a-z_-]*", following) else "")


def is_interpreter(word: str) -> bool:
    return bool(_INTERPRETER.fullmatch(word.rpartition("/")[2]))


def service_of(process: Process) -> Service | None:
    program = program_of(process.argv)
    match = _NAMES.fullmatch(process.name) or _PROGRAMS.fullmatch(" ".join(program))
    match = match or _PROGRAMS.fullmatch(program.script) or _PROGRAMS.fullmatch(process.name)
    if match:
        return Service[match.lastgroup or ""]
    return Service.PROMPT if _is_a_prompt(process) else None


def _is_a_prompt(process: Process) -> bool:
    """Tell whether a person works in the process, as in a shell, a console or an editor."""
    if is_shell(process):
        return _is_an_interactive_shell(process)
    if not process.at_a_terminal:
        return False
    console = is_interpreter(process.name) and process.argv[1:2] in ((), ("-i",))
    named = _CONSOLES.fullmatch(program_of(process.argv).script) or _CONSOLES.fullmatch(process.name)
    # PyTorch loads readline, as its debugger could need it.
    return console or bool(named) or (process.draws and not process.torch)


def _is_an_interactive_shell(shell: Process) -> bool:
    arguments = shell.argv[1:]
    flags = "".join(word for word in _own_options(shell) if re.fullmatch(r"-[a-zA-Z]+", word))
    editor_terminal = bool({"--init-file", "--rcfile"} & set(arguments))
    interactive = "i" in flags or editor_terminal or all(word.startswith("-") for word in arguments)
    return interactive and "c" not in flags and not shell.forked  # a subshell only looks like its parent


def inline_script(shell: Process) -> str | None:
    """Return the text that a shell was given with -c."""
    pairs = zip(_own_options(shell), shell.argv[2:]) if is_shell(shell) else ()
    return next((text for option, text in pairs if re.fullmatch(r"-[a-zA-Z]*c", option)), None)


def _own_options(shell: Process) -> Sequence[str]:
    """Return the shell's arguments before its script. In `./run.sh -c config.yml`, the -c belongs to the script."""
    for at, (before, word) in enumerate(zip(shell.argv, shell.argv[1:]), 1):
        if not word.startswith(("-", "+")) and not _SHELL_OPTION_WITH_A_VALUE.fullmatch(before):
            return shell.argv[1:at]
    return shell.argv[1:]


def is_shell(process: Process) -> bool:
    """Tell whether the process is a shell. Linux names a shell after its script if that was started as `./run.sh`."""
    return process.name in SHELLS or "".join(process.argv[:1]).rpartition("/")[2] in SHELLS


def is_our_wrapper(process: Process) -> bool:
    """Tell whether the process is the shell that a launch of ours leaves above its run."""
    return "".join(process.argv[3:4]).startswith(LAUNCH_PREFIX)


def is_mps_server(process: Process) -> bool:
    return program_of(process.argv).script == "nvidia-cuda-mps-server"


def is_pause(process: Process) -> bool:
    return process.name == "sleep"


def is_passive(process: Process) -> bool:
    """Tell whether the process only waits for other programs, or passes their output on."""
    return is_shell(process) or process.name in _PASSIVE


def units_of(process: Process) -> list[str]:
    """Return the systemd units in whose cgroups the process runs, outermost first."""
    return re.findall(r"/([\w:.@\\-]+\.(?:service|scope))(?=/|$)", process.cgroup)


def engine_container_of(process: Process) -> str:
    """Return the id of the Docker or Podman container in which the process runs, or an empty text."""
    match = re.search(r"/(?:docker[/-]|libpod-(?:payload-)?)([0-9a-f]{64})\b", process.cgroup)
    return match[1] if match else ""


def launcher_name(process: Process, processes: ProcessTable) -> str:
    parent = processes.parent(process)
    units = [unit for unit in units_of(process) if unit.endswith(".service")]
    if units and (parent is None or parent.name == "systemd"):
        return f"the systemd unit {units[-1]}"
    return f"{parent}: {parent.command}" if parent else "a command from outside the container"
