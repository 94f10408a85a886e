# SPDX-License-Identifier: GPL-3.0-or-later
"""A program of supervisord."""

from __future__ import annotations

import posixpath
import re

from .._core.model import Process
from .base import CannotAsk, Console, Program

_USUAL_CONFIGS = (
    "supervisord.conf",
    "etc/supervisord.conf",
    "/etc/supervisord.conf",
    "/etc/supervisor/supervisord.conf",
)


def program_of(console: Console, main: Process) -> Program | None:
    argv, start = console.manager.argv, console.environment.get("PWD", console.cwd)
    given = re.findall(r"\0(?:-[nsk]*c\0?|--configuration[=\0])([^\0]+)", "\0".join(argv))
    configs = (posixpath.join(folder, name) for name in given or _USUAL_CONFIGS for folder in (console.cwd, start))
    beside = [posixpath.dirname(posixpath.join(start, word)) for word in argv[:3] if "/" in word]
    control = [console.find("supervisorctl", *beside), "-c", console.existing(*configs)]
    # The program's own environment names it too, but could name any other.
    status = console.run(*control, "status")
    rows = re.findall(r"^(\S+) +([A-Z]+) *(?:pid (\d+),)?", status.output, re.MULTILINE)
    if not rows:
        raise CannotAsk(status.last_line)
    for name, state, pid in rows:
        known = console.run(*control, "pid", name).last_line if state == "STARTING" else pid
        if known == str(main.inner_pids[0]):
            stop, again = [*control, "stop", name], [*control, "start", name]
            # A copy that it had started meanwhile would be stopped in the middle of its own save.
            progress = [*control, "status", name]
            return Program(
                "supervisord", name, main, console, stop, again, "not running", holds_exit=True, progress=progress
            )
    return None
