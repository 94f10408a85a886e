# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether anybody still waits for this module. After Ctrl-C or a cancelled job it gets no signal, and would run on."""

from __future__ import annotations

import select

from .._model.errors import Reason, Refusal


def require_present() -> None:
    poller = select.poll()
    poller.register(1, 0)  # with no event asked for, only the end of the reader is reported
    if poller.poll(0):
        raise Refusal(Reason.CANNOT_VERIFY, "the run was interrupted", "run again")
