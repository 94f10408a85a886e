# SPDX-License-Identifier: GPL-3.0-or-later
"""A container of Docker or Podman. The manager that we see is Docker's shim, or Podman's conmon."""

from __future__ import annotations

import re
from collections.abc import Callable

from ..._linux.clock import Deadline
from ..._linux.signals import is_dying
from ..._model.processes import Process
from ..._model.programs import Service, engine_container_of, service_of
from .base import COMMAND_SECONDS, CannotAsk, Console, ManagedProgram


def recognises(parent: Process, child: Process) -> bool:  # noqa: ARG001
    return service_of(parent) in (Service.DOCKER, Service.PODMAN)


def find(console: Console, main: Process) -> ManagedProgram | None:
    engine = "podman" if service_of(console.manager) is Service.PODMAN else "docker"
    named = re.search(r" (?:-id|-c|--cid) ([0-9a-f]{64})\b", " ".join(console.manager.argv))
    container = named[1] if named else engine_container_of(main)
    if not container:
        raise CannotAsk("it does not say which container it serves")
    if engine == "docker" and console.uid:
        console.variables["DOCKER_HOST"] = f"unix:///run/user/{console.uid}/docker.sock"
    program = console.find(engine)
    answer = console.ask(program, "container", "inspect", "--format={{.State.Pid}} {{.Name}}", container)
    pid, _space, name = answer.strip().rpartition("\n")[2].partition(" ")
    if pid != str(main.inner_pids[0]):  # `exec` has started the job, so nothing starts it again
        return None
    name = name.lstrip("/")
    others = [process for process in console.seen.members if engine_container_of(process) == container]
    start_again = console.spelled(engine, "start", name)
    return ManagedProgram(engine, name, main, console, [program], container, start_again, takes_along=others)


def stop(program: ManagedProgram, reveal_exit: Callable[[], None]) -> bool:  # noqa: ARG001
    if program.manager == "podman":  # conmon applies the restart policy as it exits, which would undo a stop
        any(is_dying(program.console.manager) for _poll in Deadline(COMMAND_SECONDS).polls(0.05))
    # The job has had its grace by now, and what the restart policy has started since needs none.
    command = [*program.control, "stop", "--time=0", program.handle]
    program.console.tell(*command, already_stopped_pattern="(?i)no such container")
    return True
