# SPDX-License-Identifier: GPL-3.0-or-later
"""Text for the person at the terminal."""

from __future__ import annotations

from ansible import constants
from ansible.utils.display import Display

from ...module_utils._model.text import printable


def show(text: str) -> None:
    """Under any callback but the default one, standard output may be read by a program, and is the callback's alone."""
    if not text:
        return
    callback = constants.DEFAULT_STDOUT_CALLBACK  # type: ignore[attr-defined]
    lines = "\n".join(map(printable, text.split("\n")))
    Display().display(lines, stderr=callback not in ("default", "ansible.builtin.default"))
