# SPDX-License-Identifier: GPL-3.0-or-later
"""Python's zip importer compiles a file to learn its name, and again to run it. That costs a node 0.3 s a task."""

from __future__ import annotations

import os
import sys
import zipimport


class _Importer(zipimport.zipimporter):
    """Tells a file's name without compiling it."""

    def get_filename(self, fullname: str) -> str:
        stem = os.path.join(self.archive, self.prefix, fullname.rpartition(".")[2])
        return f"{stem}/__init__.py" if self.is_package(fullname) else f"{stem}.py"


if isinstance(__spec__.loader, zipimport.zipimporter):
    sys.path_hooks.insert(0, _Importer)
    sys.path_importer_cache.clear()
