# SPDX-License-Identifier: GPL-3.0-or-later
"""A machine's programs, users and small files. For a container, pass these functions to `Target.call`."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence

from .._linux import paths, procfs, syscalls
from .._linux.children import SEARCH_PATH

_PROGRAM_DIRECTORIES = (
    *SEARCH_PATH.split(":"),
    "/usr/local/nvidia/bin",
    "/opt/conda/bin",
    "/run/current-system/sw/bin",
)
_MAX_PASSWD_BYTES = 1 << 22
_MOST_CRONTABS = 200
_ID = "[0-9]{1,10}"


def find_program(name: str, first: Sequence[str] = (), *, for_root: bool = True) -> str | None:
    """Return the path of the named program, looking in the directories `first` before the usual ones.

    With `for_root`, a program that another user could have replaced does not count.
    """
    candidates = (f"{directory}/{name}" for directory in (*first, *_PROGRAM_DIRECTORIES) if directory.startswith("/"))
    programs = (path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK))
    return next((path for path in programs if not for_root or paths.only_root_can_replace(path)), None)


def small_file(path: str, most: int) -> str:
    """Return the text of a regular file, or an empty text if a FIFO or a device is in its place."""
    return os.fsdecode(procfs.read(path, most)) if os.path.isfile(path) else ""


def accounts() -> dict[int, tuple[str, str]]:
    """Return the name and the home directory of each user, by uid."""
    return {int(row[2]): (row[0], row[5]) for row in table("/etc/passwd", 6)}


def crontabs() -> str:
    """Return the text of all crontabs, without their @reboot lines."""
    files = [
        "/etc/crontab",
        *glob.glob("/etc/cron.d/*"),
        *glob.glob("/var/spool/cron/*"),
        *glob.glob("/var/spool/cron/*/*"),
    ]
    lines = (line for path in files[:_MOST_CRONTABS] for line in small_file(path, 1 << 16).split("\n"))
    return "\n".join(line for line in lines if not line.lstrip().startswith("@reboot"))


def become(uid: int, groups: tuple[int, Sequence[int]] | None = None) -> None:
    """Go on with no more rights than the user `uid` has. Call this only in a child.

    `groups` has the gid and the further groups to take. Without it, we take those that a login would get.
    """
    if uid == 0 or os.geteuid() != 0:
        return
    gid, others = groups or _login_groups(uid)
    os.setgroups(others)
    os.setgid(gid)
    os.setuid(uid)
    syscalls.die_with_parent()  # a change of user clears that setting


def _login_groups(uid: int) -> tuple[int, list[int]]:
    name, gid = next(((row[0], row[3]) for row in table("/etc/passwd", 7) if row[2] == str(uid)), ("", ""))
    others = [int(row[2]) for row in table("/etc/group", 4) if name and name in row[3].split(",")]
    return int(gid) if re.fullmatch(_ID, gid) else paths.NOBODY, others


def table(path: str, columns: int) -> list[list[str]]:
    """Return the rows of /etc/passwd or /etc/group that have that many columns and a valid id.

    We parse the file ourselves, because the pwd and grp modules would load the container's NSS libraries.
    """
    rows = (line.split(":") for line in small_file(path, _MAX_PASSWD_BYTES).split("\n"))
    return [row for row in rows if len(row) >= columns and re.fullmatch(_ID, row[2])]
