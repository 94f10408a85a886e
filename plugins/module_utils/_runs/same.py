# SPDX-License-Identifier: GPL-3.0-or-later
"""How a running job was started, read from its outermost process. All that is read there is data."""

from __future__ import annotations

import os
import posixpath
import shlex
import shutil
from collections.abc import Mapping, Sequence

from .._linux import procfs
from .._linux.reading import read_each
from .._model.errors import Refusal, bad_input
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import Service, inline_script, is_interpreter, is_our_wrapper, is_shell, program_of, service_of
from .._model.text import listing, shortened
from .._release.manager_stops import managers_of
from .._release.managers.base import CannotAsk, Console
from .._target.target import Target
from . import login, rehearsal
from .record import Recipe

# Below these, a job is its user's own affair.
_NOT_MANAGING = (Service.INIT, Service.SYSTEMD, Service.LOGIN, Service.PROMPT, Service.CRON)
_MOST_BYTES = 1 << 21


def the_job(seen: Observation) -> Job:
    jobs = [job for job in seen.jobs if job.live and not job.kept and job.minors & seen.minors]
    if len(jobs) != 1:
        commands = listing(shortened(job.head.command, 80) for job in jobs)
        found = f"there are {len(jobs)}: {commands}" if jobs else "there is none"
        advice = "choose one with gpu_reset_only" if jobs else "give gpu_launch_command instead"
        raise bad_input(f"gpu_launch_same needs exactly one live job to end, and {found}", advice)
    return jobs[0]


def recipe_of(job: Job, seen: Observation, target: Target) -> Recipe:
    """Refuse unless the job can be started again as it ran, and with no more rights."""
    _require_no_manager(job, seen, target)
    top = outermost(job, seen)
    if why := _why_not_whole(job, top, seen) or _why_confined(top, target):
        raise _unrecoverable(job, why)
    recipe = read_each([top.pid], lambda _: _read(top, seen, target))[0].get(top.pid)
    if recipe is None or not recipe.command:
        raise _unrecoverable(job, "its command line cannot be read")
    folders = [recipe.folder, (recipe.inherited or {}).get("PWD", recipe.folder)]
    # A script may have changed its folder since. A program more likely has a PWD that is not its own.
    folder = target.call(lambda: _folder_where_it_runs(recipe, folders[::-1] if is_shell(top) else folders))
    if folder is None:
        raise _unrecoverable(job, "its program or script is not there; a process can overwrite its command line")
    recipe.folder = folder
    return recipe


def outermost(job: Job, seen: Observation) -> Process:
    """Return the process whose command line starts the job. A shell that we left above it cannot be started twice."""
    launchers = [launcher for launcher in job.launchers if not is_our_wrapper(launcher)]
    return min((job.head, *launchers), key=lambda process: len(list(seen.processes.ancestors(process))))


def _unrecoverable(job: Job, why: str) -> Refusal:
    return bad_input(f"{job} cannot be started again as it ran: {why}", "give gpu_launch_command instead")


def _require_no_manager(job: Job, seen: Observation, target: Target) -> None:
    for kind, manager, main in managers_of(job, seen):
        try:
            program = kind.find(Console(target, seen, manager), main)
        except (CannotAsk, OSError):
            raise bad_input(f"{job} belongs to {manager}", "start it again through that") from None
        if program:
            before, _start, after = program.start_again.rpartition(" start ")
            raise bad_input(f"{job} is {program}, which starts it itself", f"{before} restart {after}")
    above = job.manager
    if above and above.pid != seen.init and service_of(above) not in _NOT_MANAGING:
        raise bad_input(f"{job} belongs to {above}, which has other work", "start it again through that")


def _why_not_whole(job: Job, top: Process, seen: Observation) -> str:
    """Return why the command line of `top` would not bring back this job, and it alone."""
    below = {process.pid for process in seen.processes.with_descendants([top])}
    fed = top.streams[0].startswith("/") and not top.streams[0].startswith("/dev/")
    fed = fed or any(
        top.streams[0].startswith("pipe:") and top.streams[0] in process.streams[1:] for process in seen.members
    )
    obstacles = {
        "it is the container's entrypoint": job.has_init,
        "it was started together with another job": job.shared,
        "its ranks were started one by one": any(owner.pid not in below for owner in job.owners) or job.abandoned,
        "its outermost process is a fork, whose command line is its parent's": top.forked,
        "it reads its input from a file or a pipe": fed,
        "it runs what somebody types": _is_interactive(top),
    }
    return next((why for why, holds in obstacles.items() if holds), "")


def _is_interactive(top: Process) -> bool:
    has_no_script = is_interpreter("".join(top.argv[:1])) and not program_of(top.argv).script
    return service_of(top) is not None or (has_no_script and "-c" not in top.argv and inline_script(top) is None)


def _why_confined(top: Process, target: Target) -> str:
    """Return how the process has fewer rights than a new process of its user would get."""
    # On its own machine, a new process descends from us. So we stand in for an init that cannot be read.
    model = target.init if procfs.link(f"/proc/{target.init}/ns/mnt") else os.getpid()
    own, usual = (procfs.fields(f"/proc/{pid}/status") for pid in (top.pid, model))
    links = ("root", "ns/mnt", "ns/user", "ns/net", "ns/pid")
    if any(procfs.link(f"/proc/{top.thread}/{name}") != procfs.link(f"/proc/{model}/{name}") for name in links):
        return "it runs in a sandbox or a container of its own"
    if any(len(set(own.get(kind, "").split())) != 1 for kind in ("Uid", "Gid")):
        return "it runs with another user's rights"
    dropped = own.get("CapBnd") != usual.get("CapBnd") or (top.uid == 0 and own.get("CapPrm") != usual.get("CapPrm"))
    filtered = int(own.get("Seccomp_filters", 0)) > int(usual.get("Seccomp_filters", 0))
    return "it runs with fewer rights than its user has" if dropped or filtered else ""


def _read(top: Process, seen: Observation, target: Target) -> Recipe | None:
    status = procfs.fields(f"/proc/{top.pid}/status")
    gids = target.id_map("gid")
    groups = [procfs.inner_uid(int(word), gids) for word in (status["Gid"].split()[0], *status["Groups"].split())]
    if top.uid is None or groups[0] is None:
        return None
    argv = os.fsdecode(procfs.read(f"/proc/{top.thread}/cmdline", _MOST_BYTES)).split("\0")[:-1]
    variables = procfs.environment(top.thread)
    folder = procfs.link(f"/proc/{top.thread}/cwd")
    limits = login.limits_in_proc(procfs.text(f"/proc/{top.pid}/limits"))
    return Recipe(
        command=shlex.join(argv),
        user=seen.user_names.get(top.uid, str(top.uid)),
        uid=top.uid,
        gid=groups[0],
        home=variables.get("HOME") or folder,
        folder=folder,
        inherited=variables,
        groups=[gid for gid in groups[1:] if gid is not None],
        limits=[f"--{item}={soft}:{hard}" for item, (soft, hard) in limits.items()],
        umask=status["Umask"],
        no_new_privileges=status.get("NoNewPrivs") == "1",
    )


def _folder_where_it_runs(recipe: Recipe, folders: Sequence[str]) -> str | None:
    """Return the first folder in which the recipe's program and script are found. Call this in the container."""
    rehearsal.become(recipe)
    argv = shlex.split(recipe.command)
    return next((folder for folder in folders if _can_run_in(folder, argv, recipe.inherited or {})), None)


def _can_run_in(folder: str, argv: Sequence[str], variables: Mapping[str, str]) -> bool:
    program = posixpath.join(folder, argv[0]) if "/" in argv[0] else argv[0]
    name = program_of(argv).script if is_interpreter(argv[0]) and "-m" not in argv[:4] else ""
    scripts = [word for word in argv[1:] if name and posixpath.basename(word) == name][:1]
    found = os.path.isdir(folder) and shutil.which(program, path=variables.get("PATH", os.defpath))
    return bool(found) and all(os.path.exists(posixpath.join(folder, script)) for script in scripts)
