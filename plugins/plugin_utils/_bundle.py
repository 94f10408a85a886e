# SPDX-License-Identifier: GPL-3.0-or-later
"""What travels with a module: the controller's proxmoxer and pynvml, and bytecode. module_utils/_bundle.py reads it."""

from __future__ import annotations

import base64
import importlib.machinery
import importlib.util
import marshal
import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ._store import once_a_run

OURS = f"{__name__.rpartition('.plugin_utils')[0]}.module_utils"
_OUR_DIRECTORY = Path(__file__).resolve().parents[1] / "module_utils"
_MARSHAL_FORMAT = 2  # one that every Python 3 reads


def bundle(names: Iterable[str]) -> str:
    """A library that the controller lacks is left empty: the target may have it, and else says what to install."""
    return b",".join(once_a_run(f"bundle-{name}", partial(_encoded, name)) for name in (OURS, *names)).decode()


def bytecode_of(path: Path) -> bytes:
    """From the controller's own cache, if that has it."""
    return marshal.dumps(importlib.machinery.SourceFileLoader(path.stem, str(path)).get_code(path.stem))


def _encoded(name: str) -> bytes:
    files = {}
    for module, path in _sources(name).items():
        source = b"" if name == OURS else zlib.compress(path.read_bytes(), 1)
        files[module] = (path.name == "__init__.py", source, zlib.compress(bytecode_of(path), 1))
    return base64.b64encode(marshal.dumps((importlib.util.MAGIC_NUMBER, files), _MARSHAL_FORMAT))


def _sources(name: str) -> dict[str, Path]:
    if name == OURS:
        top, paths = _OUR_DIRECTORY, [path for path in _OUR_DIRECTORY.glob("*/*.py") if path.name != "__init__.py"]
    else:
        spec = importlib.util.find_spec(name)
        origin = Path(spec.origin) if spec and spec.origin else None
        if origin is None or origin.name != "__init__.py":
            return {name: origin} if origin else {}
        top, paths = origin.parent, list(origin.parent.rglob("*.py"))
    dotted = (".".join((name, *path.relative_to(top).with_suffix("").parts)) for path in paths)
    return {module.removesuffix(".__init__"): path for module, path in zip(dotted, paths)}
