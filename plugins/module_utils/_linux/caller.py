# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether anybody still waits for this module.

After Ctrl-C or a cancelled AWX job the module gets no signal, so it would go on unless it checks.
"""

from __future__ import annotations

import select

from .._model.errors import Reason, Refusal


def require_present() -> None:
    """Raise a refusal if nobody reads the module's standard output any more."""
    poller = select.poll()
    poller.register(1, 0)  # with no event asked for, only the end of the reader is reported
    if poller.poll(0):
        raise Refusal(Reason.CANNOT_VERIFY, "the playbook was interrupted", "run again")
