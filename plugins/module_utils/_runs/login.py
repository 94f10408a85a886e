# SPDX-License-Identifier: GPL-3.0-or-later
"""What PAM gives a login besides its shell's own files: /etc/environment, and the limits of limits.conf."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

# The soft and the hard limit, by prlimit's names. A limit is a number, UNLIMITED, or empty.
ResourceLimits = Mapping[str, tuple[str, str]]

UNLIMITED = "unlimited"
_OWN = 3  # the rank of a line that names the user
_UNITS = {
    **dict.fromkeys(("core", "data", "fsize", "memlock", "rss", "stack", "as"), 1024),
    **dict.fromkeys(("nofile", "nproc", "locks", "sigpending", "msgqueue", "rtprio"), 1),
    "cpu": 60,
}
_IN_PROC = {
    "cpu time": "cpu",
    "file size": "fsize",
    "data size": "data",
    "stack size": "stack",
    "core file size": "core",
    "resident set": "rss",
    "processes": "nproc",
    "open files": "nofile",
    "locked memory": "memlock",
    "address space": "as",
    "file locks": "locks",
    "pending signals": "sigpending",
    "msgqueue size": "msgqueue",
    "realtime priority": "rtprio",
}


def variables(text: str) -> dict[str, str]:
    """Return what /etc/environment sets. After a backslash, a line goes on in the next that is no blank or comment."""
    lines = (line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    text = "".join(line.rstrip()[:-1] if re.fullmatch(r"[^#]*\\\s*", line) else f"{line}\n" for line in lines)
    found = re.findall(r"^[ \t]*(?:export +)?([A-Za-z_]\w*)=([^#\r\n\0]*)", text, re.MULTILINE | re.ASCII)
    return {name: re.sub(r"""^(["'])(.*?)\1?$""", r"\2", value.strip()) for name, value in found}


def configured_limits(text: str, user: str, uid: int, groups: Collection[str], *, on_debian: bool) -> ResourceLimits:
    """Return what limits.conf sets. A user's line outranks a group's, and a group's outranks `*`.

    Debian's PAM, which Ubuntu has too, gives root only the lines that name it.
    """
    lines = [words for line in text.splitlines() if len(words := line.partition("#")[0].split()) == 4]
    ranked = [(rank, words) for words in lines if (rank := _rank(words[0], user, uid, groups))]
    if on_debian and uid == 0:
        ranked = [(rank, words) for rank, words in ranked if rank == _OWN]
    found: dict[str, tuple[str, str]] = {}
    for _priority, (_domain, kind, item, value) in sorted(ranked, key=lambda pair: pair[0]):
        if number := _value(item, value):
            soft, hard = found.get(item, ("", ""))
            found[item] = (number if kind in ("soft", "-") else soft, number if kind in ("hard", "-") else hard)
    return found


def limits_in_proc(text: str) -> ResourceLimits:
    """Return the limits that the text of /proc/PID/limits states."""
    rows = re.findall(r"^Max (\D+?) +(\d+|unlimited) +(\d+|unlimited)", text, re.MULTILINE)
    return {_IN_PROC[name]: (soft, hard) for name, soft, hard in rows if name in _IN_PROC}


def prlimit_options(wanted: ResourceLimits, of_init: ResourceLimits, *, may_raise: bool) -> list[str]:
    """Return an option for each limit. In an unprivileged container, none can exceed the hard limit of its init."""
    options = []
    for item, (soft, hard) in wanted.items():
        usual, ceiling = of_init.get(item, (UNLIMITED, UNLIMITED))
        hard = _least(
            hard or ceiling, UNLIMITED if may_raise and not (item == "nofile" and hard == UNLIMITED) else ceiling
        )
        options.append(f"--{item}={_least(soft or usual, hard)}:{hard}")
    return options


def _least(*limits: str) -> str:
    return min(limits, key=lambda limit: float("inf") if limit == UNLIMITED else int(limit))


def _rank(domain: str, user: str, uid: int, groups: Collection[str]) -> int:
    if span := re.fullmatch(r"([0-9]*):([0-9]*)", domain):
        return _OWN if int(span[1] or span[2] or -1) <= uid <= int(span[2] or uid) else 0
    if domain == user:
        return _OWN
    return 2 if domain.startswith("@") and domain[1:] in groups else int(domain == "*")


def _value(item: str, value: str) -> str:
    if item in _UNITS and value in (UNLIMITED, "infinity", "-1"):
        return UNLIMITED
    return str(int(value) * _UNITS[item]) if item in _UNITS and re.fullmatch("[0-9]{1,15}", value) else ""
