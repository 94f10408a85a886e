# SPDX-License-Identifier: GPL-3.0-or-later
"""A container of Docker or Podman. The manager that we see is its shim, or its conmon."""

from __future__ import annotations

from .._core.model import Process
from .._core.programs import Service, engine_container_of, service_of
from .base import Console, Program


def program_of(console: Console, main: Process) -> Program | None:
    engine, container = (
        "podman" if service_of(console.manager) is Service.PODMAN else "docker",
        engine_container_of(main),
    )
    if not container or not main.is_an_init:
        return None
    if engine == "docker" and console.uid:
        console.variables["DOCKER_HOST"] = f"unix:///run/user/{console.uid}/docker.sock"
    program = console.find(engine)
    answer = console.ask(program, "container", "inspect", "--format={{.State.Pid}} {{.Name}}", container)
    pid, _, name = answer.strip().rpartition("\n")[2].partition(" ")
    if pid != str(main.inner_pids[0]):
        return None
    # The job has had its grace by then, and what the restart policy has started since needs none.
    stop, start = [program, "stop", "--time=0", container], [engine, "start", name.lstrip("/")]
    return Program(
        engine,
        name.lstrip("/"),
        main,
        console,
        stop,
        start,
        "(?i)no such container",
        restarts_as_it_exits=engine == "podman",
    )
