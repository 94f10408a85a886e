# SPDX-License-Identifier: GPL-3.0-or-later
"""Cheap signs that a cache entry is broken.

Nothing is unpickled, imported or loaded, because an entry is the container's code.
"""

from __future__ import annotations

import json
import os
import re
import stat
import struct
from collections.abc import Collection

_ELF_HEADER_BYTES = 64
_MAX_JSON_BYTES = 1 << 22
_PICKLE_START = b"\x80"
_PICKLE_END = b"."
_ELF = (".so", ".cubin", ".o")
_JSON = (".json", ".best_config")
_NEVER_EMPTY = (*_ELF, *_JSON, ".py", ".cpp", ".h", ".gch", ".pch", ".ptx", ".pkl")


def is_pickle(name: str) -> bool:
    return name.endswith(".pkl") or bool(re.fullmatch("[a-z2-7]{51}", name))


def is_checked(name: str) -> bool:
    return name.endswith(_NEVER_EMPTY) or is_pickle(name)


def damage_in(name: str, descriptor: int, size: int) -> str:
    """Return what is wrong with the open file, or an empty text if it looks whole."""
    head = os.pread(descriptor, _ELF_HEADER_BYTES, 0)
    if not head.strip(b"\0"):
        return "is filled with zeros" if head else "is empty"
    if name.endswith(_ELF):
        return _elf_damage(head, size)
    if name.endswith(_JSON) and size <= _MAX_JSON_BYTES:
        try:
            json.loads(os.pread(descriptor, size, 0))
        except (ValueError, RecursionError):
            return "is not valid JSON"
    if is_pickle(name) and (head[:1], os.pread(descriptor, 1, max(size - 1, 0))) != (_PICKLE_START, _PICKLE_END):
        return "is a cut pickle"
    return ""


def is_dead_lock(mode: int, names: Collection[str]) -> bool:
    """Tell whether the lock of a build that nobody works on would block the next load.

    Up to 2.13, torch makes its lock file executable, and waits for that file to go. From 2.14 on, a plain lock file
    stays after every build and does no harm.
    """
    finished = ".ninja_log" in names and any(name.endswith(".so") for name in names)
    return bool(mode & stat.S_IXUSR) or not finished


def missing_binary(group: str, names: Collection[str]) -> str:
    """Return the problem of a Triton entry that lacks its compiled kernel, or else an empty text.

    Triton up to 3.6 trusts an entry that has its group file and its metadata. If anything else is missing, it compiles
    the kernel anew.
    """
    kernel = group.removeprefix("__grp__").removesuffix(".json")
    trusted = f"{kernel}.json" in names
    has_binary = any(name.endswith((".cubin", ".hsaco", ".so")) for name in names)
    return "has no compiled kernel beside it" if trusted and not has_binary else ""


def _elf_damage(head: bytes, size: int) -> str:
    if not head.startswith(b"\x7fELF") or len(head) < _ELF_HEADER_BYTES:
        return "is not an ELF file"
    if head[4:6] != b"\x02\x01":  # only the 64-bit little-endian layout is known here
        return ""
    table, entry_size, entries = struct.unpack_from("<40xQ10xHH", head)
    return "is cut short" if table + entry_size * entries > size else ""
