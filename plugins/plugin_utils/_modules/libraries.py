# SPDX-License-Identifier: GPL-3.0-or-later
"""Packing the controller's proxmoxer and pynvml to travel with a module. module_utils/_linux/libraries.py unpacks."""

from __future__ import annotations

import base64
import importlib.util
import json
import zlib
from collections.abc import Iterable
from pathlib import Path


def packed(names: Iterable[str]) -> str:
    """Return the source of these libraries as one text.

    A library that the controller lacks is left out. The target may have it, and otherwise says what to install.
    """
    sources = {
        module: (path.name == "__init__.py", path.read_text(encoding="utf-8"))
        for name in names
        for module, path in _files(name).items()
    }
    return base64.b64encode(zlib.compress(json.dumps(sources).encode(), 1)).decode()


def _files(name: str) -> dict[str, Path]:
    spec = importlib.util.find_spec(name)
    origin = Path(spec.origin) if spec and spec.origin else None
    if origin is None or origin.name != "__init__.py":
        return {name: origin} if origin else {}
    return {
        ".".join((name, *path.relative_to(origin.parent).with_suffix("").parts)).removesuffix(".__init__"): path
        for path in origin.parent.rglob("*.py")
    }
