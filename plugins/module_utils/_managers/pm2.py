# SPDX-License-Identifier: GPL-3.0-or-later
"""An app of pm2."""

from __future__ import annotations

import posixpath
import re

from .._core.model import Process
from .base import CannotAsk, Console, Program


def program_of(console: Console, main: Process) -> Program | None:
    title = re.search(r"God Daemon \((/.*)\)", " ".join(console.manager.argv))
    home = console.existing(title[1] if title else console.environment.get("PM2_HOME", "/root/.pm2"))
    console.variables["PM2_HOME"] = home
    node = console.existing(console.executable)
    places = [posixpath.dirname(path) for path in (console.environment.get("_", ""), node)]
    pm2 = [node, console.find("pm2", *places, *console.environment.get("PATH", "").split(":"))]
    # Its own listing has each app's whole environment. The names of its pid files say enough.
    found = console.run(console.find("grep"), "-rlx", str(main.inner_pids[0]), f"{home}/pids")
    app = re.search(r"([^/\n]+)-(\d+)\.pid$", found.output, re.MULTILINE)
    if app is None:
        raise CannotAsk(f"no file in {home}/pids has the job's pid")
    return Program("pm2", app[1], main, console, [*pm2, "stop", app[2]], [*pm2, "start", app[2]])
