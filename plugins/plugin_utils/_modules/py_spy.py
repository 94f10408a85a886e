# SPDX-License-Identifier: GPL-3.0-or-later
"""The controller's py-spy, for a module that asks for it. module_utils/_observation/sensors.py is the other end."""

from __future__ import annotations

import base64
import os
import shutil
import sys
import zlib
from pathlib import Path

_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}


def find(named: str | None) -> str | None:
    """Return the path of py-spy. Look beside Ansible's Python first, as pipx keeps that folder off the path."""
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    path = os.path.expanduser(named) if named else shutil.which("py-spy", path=folders)
    return path if path and os.path.isfile(path) and os.access(path, os.R_OK) else None


def machine_of(path: str | None) -> str:
    """Return the architecture that the program was built for, or nothing if it is no Linux program."""
    if path is None:
        return ""
    with open(path, "rb") as file:
        header = file.read(20)
    return _ELF_MACHINES.get(int.from_bytes(header[18:], "little"), "") if header.startswith(b"\x7fELF") else ""


def packed(path: str) -> str:
    return base64.b64encode(zlib.compress(Path(path).read_bytes(), 1)).decode()
