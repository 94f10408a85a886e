# SPDX-License-Identifier: GPL-3.0-or-later
"""Adding bytecode to the zip file in which Ansible sends a module its own library.

A node spends most of each task compiling that library. Python takes a .pyc in a zip file if its own release
made it, and else the source beside it. So this only saves time, and a payload of unknown form stays as it is.
"""

from __future__ import annotations

import base64
import hashlib
import importlib.util
import io
import re
import zipfile
from pathlib import Path

import ansible.module_utils

from ._bundle import bytecode_of
from ._store import once_a_run

# At the start of a line, where no option can be: options hold text that a container chose.
_ZIP_IN_BASE64 = re.compile(rb"""\n *(?:zip_data='|ZIPDATA = "{3})([A-Za-z0-9+/=]+)""")
_LIBRARY = "ansible/module_utils/"
_INSTALLED = Path(ansible.module_utils.__file__).parent
_PYC_HEADER = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552: not checked by date


def with_bytecode(payload: bytes) -> bytes:
    found = _ZIP_IN_BASE64.search(payload)
    if found is None:
        return payload
    packed = found.group(1)
    extended = once_a_run(f"payload-{hashlib.sha256(packed).hexdigest()}", lambda: _extended(packed))
    return b"".join((payload[: found.start(1)], extended, payload[found.end(1) :]))


def _extended(packed: bytes) -> bytes:
    file = io.BytesIO(base64.b64decode(packed))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in archive.namelist():
            installed = _INSTALLED / name.removeprefix(_LIBRARY)
            # Ansible writes some of these files itself, and a user's own can take the place of others.
            if name.startswith(_LIBRARY) and installed.is_file() and installed.read_bytes() == archive.read(name):
                archive.writestr(f"{name}c", _PYC_HEADER + bytecode_of(installed))
    return base64.b64encode(file.getvalue())
