# SPDX-License-Identifier: GPL-3.0-or-later
"""Getting hold of py-spy. It is large, so the controller sends it only when a module has asked for it."""

from __future__ import annotations

import base64
import os
import zlib
from collections.abc import Iterable

from .._core.model import Process
from .._system import guest, procfs
from .request import StackOptions

HOW_TO_GET_ONE = (
    "no Python stacks: `pip install py-spy` on a controller of the node's kind or on the node, "
    f"or set gpu_reset_py_spy to its build for Linux on {os.uname().machine}"
)


class ReaderWanted(BaseException):
    """Raised before anything has changed, so that the controller can call again. No refusal, so no Exception."""


def program(options: StackOptions) -> bytes:
    if not options.stacks:
        return b""
    if options.sent_reader:
        return zlib.decompress(base64.b64decode(options.sent_reader))
    folder, name = os.path.split(options.py_spy or "py-spy")
    path = guest.find_program(name, [folder])
    found = procfs.read(path) if path else b""
    return found if found.startswith(b"\x7fELF") else b""


def ask_if_needed(options: StackOptions, processes: Iterable[Process]) -> None:
    on_offer = options.stacks and options.reader_on_offer == os.uname().machine
    if on_offer and any(each.python and each.mapped and not each.dying for each in processes) and not program(options):
        raise ReaderWanted
