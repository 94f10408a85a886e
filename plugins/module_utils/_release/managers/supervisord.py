# SPDX-License-Identifier: GPL-3.0-or-later
"""A program of supervisord."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ..._linux.clock import Deadline
from ..._model.processes import Process
from ..._model.programs import Service, service_of
from .base import COMMAND_SECONDS, CannotAsk, Console, ManagedProgram

# supervisord takes -c behind other flags, and any beginning of --configuration that is not also a beginning of
# --childlogdir.
_CONFIG_OPTION = re.compile(r"\0(?:-[nsk]*c\0?|--co[a-z]*[=\0])([^\0]+)")


def recognises(parent: Process, child: Process) -> bool:  # noqa: ARG001
    return service_of(parent) is Service.SUPERVISORD


def find(console: Console, main: Process) -> ManagedProgram | None:
    argv = console.manager.argv
    start = console.environment.get("PWD", console.cwd)
    configs = [posixpath.join(folder, name) for name in config_names(argv) for folder in (console.cwd, start)]
    beside = [posixpath.dirname(posixpath.join(start, word)) for word in argv[:3] if "/" in word]
    control = [console.find("supervisorctl", *beside), "-c", console.existing(*configs)]
    # The program's own environment has its name too, but could name any other program.
    status = console.run(*control, "status")
    rows = re.findall(r"^(\S+) +([A-Z]+) *(?:pid (\d+),)?", status.output, re.MULTILINE)
    for name, state, pid in rows:
        known = console.run(*control, "pid", name).last_line if state == "STARTING" else pid
        if known == str(main.inner_pids[0]):
            start_again = console.spelled(*control, "start", name)
            # We hide the exit, or supervisord would start a copy that we then stop in the middle of its own save.
            return ManagedProgram("supervisord", name, main, console, control, name, start_again, hides_exit=True)
    raise CannotAsk("none of its programs has the job's pid" if rows else status.last_line)


def stop(program: ManagedProgram, reveal_exit: Callable[[], None]) -> bool:
    console = program.console
    control = program.control
    name = program.handle
    with ThreadPoolExecutor(1) as pool:
        # The command waits for the program's exit. supervisord may learn of that exit once it is stopping the program.
        stopping = pool.submit(console.tell, *control, "stop", name, already_stopped_pattern="not running")
        for _poll in Deadline(COMMAND_SECONDS).polls():
            if stopping.done() or "STOPPING" in console.run(*control, "status", name).output:
                break
        reveal_exit()
        stopping.result()
    return True


def config_names(argv: Sequence[str]) -> list[str]:
    """Return the paths at which supervisord looks for its config, in its own order."""
    if given := _CONFIG_OPTION.findall("\0".join(argv)):
        return given[-1:]
    script = next((word for word in argv[:3] if word.endswith("/supervisord")), None)
    prefix = posixpath.dirname(posixpath.dirname(script)) if script else ""
    under_prefix = (
        [posixpath.join(prefix, name) for name in ("etc/supervisord.conf", "supervisord.conf")] if script else []
    )
    return [
        *under_prefix,
        "supervisord.conf",
        "etc/supervisord.conf",
        "/etc/supervisord.conf",
        "/etc/supervisor/supervisord.conf",
    ]
