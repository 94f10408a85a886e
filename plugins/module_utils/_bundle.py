# SPDX-License-Identifier: GPL-3.0-or-later
"""Importing from what the controller sends along: proxmoxer and pynvml, and bytecode for them and for ourselves.

Nothing is installed or cached on a node, so each task would compile every file anew, and from a zip file twice.
That costs more than a reset itself. Bytecode is used only if the controller's Python is the same release.
"""

from __future__ import annotations

import base64
import importlib.machinery
import importlib.util
import marshal
import pkgutil
import sys
import zlib
from types import ModuleType


class _Finder:
    def __init__(self, encoded: str) -> None:
        magic, self._files = marshal.loads(base64.b64decode(encoded))  # noqa: S302 (from our own controller)
        self._same_python = magic == importlib.util.MAGIC_NUMBER

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self._files:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=self._files[name][0])  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _, source, bytecode = self._files[module.__name__]
        package, _, leaf = module.__name__.rpartition(".")
        if self._same_python:
            code = marshal.loads(zlib.decompress(bytecode))  # noqa: S302
        else:
            # Our own source has come in Ansible's payload.
            text = zlib.decompress(source) if source else pkgutil.get_data(package, f"{leaf}.py")
            code = compile(text or b"", module.__name__, "exec", dont_inherit=True)
        exec(code, vars(module))  # noqa: S102


def import_from(bundles: str) -> None:
    sys.meta_path[:0] = [_Finder(encoded) for encoded in bundles.split(",")]
