# SPDX-License-Identifier: GPL-3.0-or-later
"""An app of pm2."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._model.processes import Process
from ..._model.programs import Service, service_of
from .base import CannotAsk, Console, ManagedProgram, NotStopped


class App(NamedTuple):
    """One entry of `pm2 jlist`."""

    id: str
    name: str
    namespace: str
    pid: int = 0
    status: str = ""
    cron: str = ""


def recognises(parent: Process, child: Process) -> bool:  # noqa: ARG001
    return service_of(parent) is Service.PM2


def find(console: Console, main: Process) -> ManagedProgram | None:
    title = re.search(r"God Daemon \((/.*)\)", " ".join(console.manager.argv))
    home = console.existing(title[1] if title else console.environment.get("PM2_HOME", "/root/.pm2"))
    console.variables["PM2_HOME"] = home
    node = console.existing(console.executable)
    places = [posixpath.dirname(path) for path in (console.environment.get("_", ""), node)]
    pm2 = [node, console.find("pm2", *places, *console.environment.get("PATH", "").split(":"))]
    apps = _apps(console, pm2)
    app = next((app for app in apps if app.pid == main.inner_pids[0]), None)
    if app is None:
        raise CannotAsk("none of its apps has the job's pid")
    word = word_for(app, apps)
    warnings = [f"pm2's cron_restart is left alone, and may start {app.name} again"] if app.cron else []
    return ManagedProgram(
        "pm2", app.name, main, console, pm2, word, console.spelled(*pm2, "start", word), warnings=warnings
    )


def stop(program: ManagedProgram, reveal_exit: Callable[[], None]) -> bool:  # noqa: ARG001
    console = program.console
    command = [*program.control, "stop", program.handle]
    console.tell(*command)
    try:
        states = [app.status for app in meant_by(program.handle, _apps(console, program.control))]
    except CannotAsk as error:
        states = [str(error)]
    if states != ["stopped"]:
        raise NotStopped(f"afterwards it is {', '.join(states) or 'not listed'}", console.spelled(*command))
    return True


def meant_by(word: str, apps: Sequence[App]) -> list[App]:
    """Return the apps on which pm2 acts for this word. pm2 tries even a number as a name first."""
    by_name = [app for app in apps if app.name == word]
    by_namespace = [app for app in apps if app.namespace == word]
    return by_name or by_namespace or [app for app in apps if app.id == word]


def word_for(app: App, apps: Sequence[App]) -> str:
    """Return a word that means this app alone."""
    for word in (app.id, app.name):
        if re.fullmatch(r"(?!all$|.*\.(json|ya?ml|config\.[cm]?js)$)\w[\w.-]*", word) and meant_by(word, apps) == [app]:
            return word
    raise CannotAsk(f"neither the id {app.id} nor the name {app.name} means that app alone")


def _apps(console: Console, pm2: Sequence[str]) -> list[App]:
    # The listing has each app's whole environment, so no part of it goes into a message.
    listing = console.run(*pm2, "jlist").output.strip().rpartition("\n")[2]
    try:
        return [
            App(
                str(app["pm_id"]),
                str(app["name"]),
                str(app["pm2_env"].get("namespace")),
                app.get("pid") or 0,
                str(app["pm2_env"]["status"]),
                str(app["pm2_env"].get("cron_restart") or ""),
            )
            for app in json.loads(listing)
        ]
    except (ValueError, TypeError, KeyError, AttributeError):
        raise CannotAsk("`pm2 jlist` gives no list of its apps") from None
