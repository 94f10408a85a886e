# SPDX-License-Identifier: GPL-3.0-or-later
"""The controller's proxmoxer and pynvml, zipped so that a module can import them from memory."""

from __future__ import annotations

import base64
import importlib.util
import io
import zipfile
from collections.abc import Iterable
from pathlib import Path


def bundle(names: Iterable[str]) -> str | None:
    """A library that the controller lacks is left out: the target may have it, and else says what to install."""
    files: dict[str, Path] = {}
    for name in names:
        spec = importlib.util.find_spec(name)
        origin = Path(spec.origin) if spec and spec.origin else None
        if origin and origin.name == "__init__.py":
            files.update({str(path.relative_to(origin.parents[1])): path for path in origin.parent.rglob("*.py")})
        elif origin:
            files[origin.name] = origin
    if not files:
        return None
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in files.items():
            archive.writestr(name, path.read_bytes())
    return base64.b64encode(content.getvalue()).decode()
