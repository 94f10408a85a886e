# SPDX-License-Identifier: GPL-3.0-or-later
"""Text for the person at the terminal."""

from __future__ import annotations

from ansible import constants
from ansible.utils.display import Display

from ...module_utils._model.text import printable


def show(text: str) -> None:
    """Print the text.

    Under any callback but the default one, a program may be reading standard output, so we use standard error.
    """
    if not text:
        return
    callback = constants.DEFAULT_STDOUT_CALLBACK  # type: ignore[attr-defined]
    lines = "\n".join(map(printable, text.split("\n")))
    Display().display(lines, stderr=callback not in ("default", "ansible.builtin.default"))
