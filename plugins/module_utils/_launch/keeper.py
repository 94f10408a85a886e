# SPDX-License-Identifier: GPL-3.0-or-later
"""Starting a user's command in a container: as that user, in a login environment, and detached from us."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import stat
import time
from collections.abc import Mapping
from typing import NamedTuple

from .._linux import children, paths
from .._model.errors import bad_input
from .._model.text import shortened
from .._runs.runs import MARK
from .._target.container import Container
from .._target.files import become, find_program, table

_LOGIN_SHELLS = ("bash", "sh", "dash", "ash", "zsh", "ksh")
# Stays as the job's parent, to tell its exit status. The shell is interactive, as conda's set-up is read only then.
_KEEPER = """exec 3>&1 4<&0 </dev/null; set -C; exec >"$2" || exit; exec 2>&1; echo started >&3
"$1" -lic 'exec >&5 2>&1 5>&-; eval "$(cat <&4)"' 5>&1 3>&- >/dev/null 2>&1; echo "exit $?" >&3"""
_EXPORT_CONDA = (
    'for f in $(compgen -A function); do case $f in *conda*|*mamba*|module|_module*) export -f "$f";; esac; done'
)


class LaunchPlace(NamedTuple):
    """Where and as whom a command runs, all of it checked with that user's rights."""

    user: str
    uid: int
    gid: int
    home: str
    shell: str
    folder: str
    log: str
    tools: tuple[str, ...]  # setsid and setpriv


def find_place(container: Container, user: str, folder: str | None, log: str | None) -> LaunchPlace:
    name = f"gpu-launch-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.log"
    return container.call(lambda: _place(user, folder or "~", log or f"~/{name}"))


def _place(user: str, folder: str, log: str) -> LaunchPlace:
    rows = [row for row in table("/etc/passwd", 7) if user in (row[0], row[2]) and row[3].isdecimal()]
    if not rows:
        raise bad_input(f"gpu_launch_user: the container's /etc/passwd has no user {shortened(user, 40)}")
    name, _, uid, gid, _, home, shell = rows[0][:7]
    tools = [find_program(tool) for tool in ("setsid", "setpriv")]
    if not all(tools):
        raise bad_input("a launch needs setsid and setpriv in the container", "install util-linux there")
    become(int(uid))

    def resolved(path: str, base: str) -> str:
        return posixpath.join(base, re.sub("^~(?=/|$)", lambda _: home, path))

    folder = resolved(folder, home)
    if not (os.path.isdir(folder) and os.access(folder, os.X_OK)):
        raise bad_input(f"gpu_launch_chdir: {folder} is no folder that {name} can enter")
    log = resolved(log, folder)
    parent = posixpath.dirname(log)
    if not (os.path.isdir(parent) and os.access(parent, os.W_OK | os.X_OK)):
        raise bad_input(f"gpu_launch_log: {parent} is no folder in which {name} can write")
    if paths.trace(parent).steered_by not in (0, int(uid)):
        raise bad_input(f"gpu_launch_log: {parent} leads through a link that another user has made")
    if os.path.lexists(log):
        old, shared = os.lstat(log), os.stat(parent).st_mode & stat.S_ISVTX
        if not stat.S_ISREG(old.st_mode) or not os.access(log, os.W_OK) or (shared and int(uid) not in (0, old.st_uid)):
            raise bad_input(f"gpu_launch_log: {log} is no plain file that {name} can write")
    usable = posixpath.basename(shell) in _LOGIN_SHELLS and os.access(shell, os.X_OK)
    return LaunchPlace(
        name, int(uid), int(gid), home, shell if usable else "/bin/sh", folder, log, tuple(filter(None, tools))
    )


def set_log_aside(container: Container, place: LaunchPlace) -> str | None:
    """The new name of an earlier run's log, if there is one."""

    def rename() -> str | None:
        become(place.uid)
        if not os.path.lexists(place.log):
            return None
        name = next(name for n in range(1, 1 << 31) if not os.path.lexists(name := f"{place.log}.{n}"))
        os.rename(place.log, name)
        return name

    return container.call(rename)


class Started:
    """What the keeper tells. That is the container's word, and decides nothing but a failure."""

    def __init__(
        self, container: Container, place: LaunchPlace, command: str, variables: Mapping[str, str], mark: str
    ) -> None:
        # Through a file in memory, as variables may be secrets and a command line is public.
        script = [
            "exec 4<&-",
            *[_EXPORT_CONDA] * place.shell.endswith("/bash"),
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            f"cd {shlex.quote(place.folder)} || exit",
            f"exec {shlex.quote(place.shell)} -c {shlex.quote(command)}",
        ]
        setsid, setpriv = place.tools
        argv = [setsid, "-f", setpriv, f"--reuid={place.uid}", f"--regid={place.gid}", "--init-groups", "/bin/sh", "-c"]
        login = {"HOME": place.home, "USER": place.user, "LOGNAME": place.user, "SHELL": place.shell, MARK: mark}
        attached = container.as_root([*argv, _KEEPER, mark, place.shell, place.log], login)
        self._process, self._pipe = children.start(attached, os.fsencode("\n".join(script)))
        self._said, self.gone = "", False

    def listen(self, seconds: float) -> None:
        if self.gone:
            time.sleep(seconds)
        elif children.readable([self._pipe.fileno()], seconds):
            chunk = os.read(self._pipe.fileno(), 4096)
            self._said, self.gone = (self._said + chunk.decode(errors="replace"))[-4096:], not chunk

    @property
    def status(self) -> int | None:
        found = re.search(r"^exit (\d{1,3})$", self._said, re.MULTILINE)
        return int(found[1]) if found else None

    @property
    def complaint(self) -> str:
        """Why it did not get as far as the command."""
        return "" if "started\n" in self._said else self._said.strip()[-300:]
