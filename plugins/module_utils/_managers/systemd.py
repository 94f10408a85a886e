# SPDX-License-Identifier: GPL-3.0-or-later
"""A service of systemd, the system's or a user's."""

from __future__ import annotations

from .._core.model import Process
from .._core.programs import units_of
from .base import Console, Program

_PROPERTIES = "MainPID,RemainAfterExit,KillMode,BoundBy,TriggeredBy"


def program_of(console: Console, main: Process) -> Program | None:
    unit, is_users = units_of(main)[-1], not console.manager.is_an_init
    if is_users:
        console.variables.setdefault("XDG_RUNTIME_DIR", f"/run/user/{console.uid}")
    options = ["--user"] * is_users
    systemctl = [console.find("systemctl"), *options]
    lines = console.ask(*systemctl, "show", f"--property={_PROPERTIES}", "--", unit).splitlines()
    properties = dict(line.partition("=")[::2] for line in lines)
    if properties.get("MainPID") != str(main.inner_pids[0]):
        return None

    top = main.cgroup[: main.cgroup.rindex(unit) + len(unit)]
    in_jobs = {each.pid for job in console.seen.jobs if main in job.processes for each in job.processes}
    others = [p for p in console.seen.members if f"{p.cgroup}/".startswith(f"{top}/") and p.pid not in in_jobs]
    others = others if properties.get("KillMode") in ("control-group", "mixed") else []
    # Such a unit outlives a clean exit of its main process, and only a stop would end its other processes.
    remains = bool(others) and properties.get("RemainAfterExit") == "yes"
    warnings = {
        "TriggeredBy": f"{{}} is left alone, and may start {unit} again".format,
        "BoundBy": f"systemd stops {{}} too, which is bound to {unit}".format,
    }
    return Program(
        "systemd",
        unit,
        main,
        console,
        stop=[*systemctl, "stop", "--no-block", "--job-mode=ignore-dependencies", "--", unit],
        start=["systemctl", *options, "start", unit],
        stopped_already="not loaded",  # a transient unit goes with its process
        holds_exit=not remains,  # a restart, once begun, spreads to the units that require this one
        left_if=[*systemctl, "show", "--property=SubState", "--value", "--", unit] if remains else (),
        takes_along=others,
        warnings=[say(properties[key]) for key, say in warnings.items() if properties.get(key)],
    )
