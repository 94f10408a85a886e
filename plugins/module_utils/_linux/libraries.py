# SPDX-License-Identifier: GPL-3.0-or-later
"""Third-party libraries, and the files for them that must not be written to a disk."""

from __future__ import annotations

import base64
import importlib
import json
import os
import sys
import zlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .._model.advice import Advice, install
from .._model.errors import Reason, Refusal
from . import procfs

_MEMORY_FILE = "cleanslate-gpu"
_PACKAGES = {"pynvml": "nvidia-ml-py", "proxmoxer": "proxmoxer"}


class _Importer:
    """Imports from the sources that the controller has sent.

    From a zip file, Python would compile each source twice.
    """

    def __init__(self, sources: dict[str, tuple[bool, str]]) -> None:
        self._sources = sources  # by module name: whether the module is a package, and its source

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=self._sources[name][0])  # type: ignore[arg-type]

    def create_module(self, _spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        code = compile(self._sources[module.__name__][1], module.__name__, "exec", dont_inherit=True)
        exec(code, vars(module))  # noqa: S102


def accept(packed: str | None) -> None:
    """Make the libraries that the controller has sent importable, ahead of any that this machine has."""
    if packed:
        sys.meta_path.insert(0, _Importer(json.loads(zlib.decompress(base64.b64decode(packed)))))


def in_memory(content: bytes) -> str:
    """Return the path of a file in memory that holds `content`. It lasts as long as this process and its forks."""
    descriptor = os.memfd_create(_MEMORY_FILE)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return f"/proc/self/fd/{descriptor}"


def is_in_memory(descriptor: int) -> bool:
    return procfs.link(f"/proc/self/fd/{descriptor}").startswith(f"/memfd:{_MEMORY_FILE}")


def load(name: str, reason: Reason) -> Any:
    """Import a library, or raise a refusal with that `reason` and advice on how to install the library."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = _PACKAGES.get(name, name)
        advice: Advice = [install(package)]
        if name not in _PACKAGES and os.path.isdir("/etc/pve"):  # the controller does not send this library
            advice = f"on the node: apt install python3-{name}"
        raise Refusal(reason, f"the Python library {name} cannot be imported ({error})", advice) from None
