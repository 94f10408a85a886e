# SPDX-License-Identifier: GPL-3.0-or-later
"""A service of systemd, either the system's or a user's."""

from __future__ import annotations

from collections.abc import Callable

from ..._model.processes import Process
from ..._model.programs import Service, service_of, units_of
from .base import Console, ManagedProgram

_PROPERTIES = "MainPID,RemainAfterExit,KillMode,BoundBy,TriggeredBy"
_WARNINGS = {
    "TriggeredBy": "{other} is left alone, and may start {unit} again",
    "BoundBy": "systemd stops {other} too, which is bound to {unit}",
}
_IF_IT_FAILS = "if the job does not exit cleanly"


def recognises(parent: Process, child: Process) -> bool:
    return service_of(parent) is Service.SYSTEMD and "".join(units_of(child)[-1:]).endswith(".service")


def find(console: Console, main: Process) -> ManagedProgram | None:
    unit = units_of(main)[-1]
    options = []
    if not console.manager.is_an_init:
        options = ["--user"]
        console.variables.setdefault("XDG_RUNTIME_DIR", f"/run/user/{console.uid}")
    systemctl = [console.find("systemctl"), *options]
    lines = console.ask(*systemctl, "show", f"--property={_PROPERTIES}", "--", unit).splitlines()
    properties = dict(line.partition("=")[::2] for line in lines)
    if properties.get("MainPID") != str(main.inner_pids[0]):
        return None

    others = _others_in(unit, main, console) if properties.get("KillMode") in ("control-group", "mixed") else []
    # Such a unit outlives a clean exit of its main process, and only a stop would end its other processes.
    remains = bool(others) and properties.get("RemainAfterExit") == "yes"
    return ManagedProgram(
        "systemd",
        unit,
        main,
        console,
        control=systemctl,
        handle=unit,
        start_again=console.spelled("systemctl", *options, "start", unit),
        hides_exit=not remains,  # a restart, once begun, spreads to the units that require this one
        takes_along=others,
        takes_along_when=_IF_IT_FAILS if remains else "when the job ends",
        warnings=[
            text.format(other=properties[key], unit=unit) for key, text in _WARNINGS.items() if properties.get(key)
        ],
    )


def stop(program: ManagedProgram, reveal_exit: Callable[[], None]) -> bool:  # noqa: ARG001
    console = program.console
    systemctl = program.control
    unit = program.handle
    if program.takes_along_when == _IF_IT_FAILS:
        states = (console.run(*systemctl, "show", "--property=SubState", "--value", "--", unit) for _try in range(3))
        if next((result.last_line for result in states if result.last_line != "running"), "") == "exited":
            return False
    command = [*systemctl, "stop", "--no-block", "--job-mode=ignore-dependencies", "--", unit]
    console.tell(*command, already_stopped_pattern="not loaded")  # a transient unit goes with its process
    return True


def _others_in(unit: str, main: Process, console: Console) -> list[Process]:
    """Return the processes in the unit's cgroup that are no part of the job of `main`."""
    top = main.cgroup[: main.cgroup.rindex(unit) + len(unit)]
    in_jobs = {process.pid for job in console.seen.jobs if main in job.processes for process in job.processes}
    return [
        process
        for process in console.seen.members
        if f"{process.cgroup}/".startswith(f"{top}/") and process.pid not in in_jobs
    ]
