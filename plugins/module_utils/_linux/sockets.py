# SPDX-License-Identifier: GPL-3.0-or-later
"""The sockets of a process's network namespace, from /proc/PID/net."""

from __future__ import annotations

import re
from typing import NamedTuple

from . import procfs

_ADDRESS = r"(?:0{16}FFFF0000)?(\S+)"  # IPv6 sockets have IPv4's addresses behind a prefix
_LOOPBACK = re.compile(r"\w{6}7F:.*|0{24}01000000:.*")


class Socket(NamedTuple):
    """A TCP socket. Its addresses are in the kernel's hexadecimal notation."""

    name: str  # as in the link of a descriptor: `socket:[7]`
    near: str
    far: str
    listens: bool

    @property
    def port(self) -> int:
        return int(self.near.partition(":")[2], 16)

    @property
    def is_ipv6(self) -> bool:
        return len(self.near.partition(":")[0]) > len("7F000001")

    @property
    def on_loopback(self) -> bool:
        return bool(_LOOPBACK.fullmatch(self.near))


def tcp_table(tid: int) -> list[Socket]:
    """Return the TCP sockets of the thread's network namespace."""
    text = procfs.text(f"/proc/{tid}/net/tcp") + procfs.text(f"/proc/{tid}/net/tcp6")
    rows = re.findall(rf"^ *\d+: {_ADDRESS} {_ADDRESS} (\w\w)(?: +\S+){{5}} +(\d+)", text, re.MULTILINE)
    return [Socket(f"socket:[{inode}]", near, far, state == "0A") for near, far, state, inode in rows]


def local_listeners(tid: int) -> set[str]:
    """Return the names of the Unix sockets that listen."""
    inodes = re.findall(r"^\S+ \S+ \S+ 00010000 \S+ \S+ +(\d+)", procfs.text(f"/proc/{tid}/net/unix"), re.MULTILINE)
    return {f"socket:[{inode}]" for inode in inodes}
