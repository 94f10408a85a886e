# SPDX-License-Identifier: GPL-3.0-or-later
"""Third-party libraries, and files for them that must touch no disk."""

from __future__ import annotations

import importlib
import os
from typing import Any

from .._core.errors import Reason, Refusal
from . import procfs

_MEMORY_FILE = "cleanslate-gpu"
_PACKAGES = {"pynvml": "nvidia-ml-py", "proxmoxer": "proxmoxer"}


def in_memory(content: bytes) -> str:
    """A path to `content` that lasts as long as this process and its forks, and touches no disk."""
    descriptor = os.memfd_create(_MEMORY_FILE)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return f"/proc/self/fd/{descriptor}"


def is_in_memory(descriptor: int) -> bool:
    return procfs.link(f"/proc/self/fd/{descriptor}").startswith(f"/memfd:{_MEMORY_FILE}")


def load(name: str, reason: Reason) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = _PACKAGES.get(name)
        raise Refusal(
            reason,
            f"the Python library {name} cannot be imported ({error})",
            f"on the controller: pip install {package} (with pipx: pipx inject ansible-core {package})"
            if package
            else f"apt install python3-{name}, or on a controller: pip install {name}",
        ) from None
