# SPDX-License-Identifier: GPL-3.0-or-later
"""What travels with a module: the controller's proxmoxer and pynvml, and bytecode. module_utils/_bundle.py reads it."""

from __future__ import annotations

import base64
import importlib.machinery
import importlib.util
import marshal
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from ._store import scratch_directory

OURS = f"{__name__.rpartition('.plugin_utils')[0]}.module_utils"
_OUR_DIRECTORY = Path(__file__).resolve().parents[1] / "module_utils"
_MARSHAL_FORMAT = 2  # one that every Python 3 reads


def bundle(names: Iterable[str]) -> str:
    """A library that the controller lacks is left empty: the target may have it, and else says what to install."""
    return ",".join(_once_a_run(name) for name in (OURS, *names))


def _once_a_run(name: str) -> str:
    path = scratch_directory() / f"bundle-{name}"
    if not path.exists():
        draft = path.with_name(f"{path.name}-{os.getpid()}")
        draft.write_text(_encoded(name))
        draft.replace(path)
    return path.read_text()


def _encoded(name: str) -> str:
    files = {}
    for module, path in _sources(name).items():
        code = importlib.machinery.SourceFileLoader(module, str(path)).get_code(module)
        source = b"" if name == OURS else zlib.compress(path.read_bytes(), 1)
        files[module] = (path.name == "__init__.py", source, zlib.compress(marshal.dumps(code), 1))
    return base64.b64encode(marshal.dumps((importlib.util.MAGIC_NUMBER, files), _MARSHAL_FORMAT)).decode()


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
