# SPDX-License-Identifier: GPL-3.0-or-later
"""The module torchinductor_cache_purge: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._caches.purge import OpenFiles, Purge
from .._outcome.outcome import Outcome
from .._request.request import Request
from .._restart.status import require_no_restart
from .._target.target import Target
from .answer import of_caches
from .session import Session


def run(request: Request) -> dict[str, Any]:
    with Session(request, to_change=True) as session:
        purge_all(session)
    return of_caches(request, session.outcomes)


def purge_all(session: Session) -> None:
    open_files = OpenFiles()

    def purge(_session: Session, target: Target, outcome: Outcome) -> None:
        target.require_not_held()
        require_no_restart(target)
        target.attach()
        if session.request.means_all:
            target.require_gpu(target.devices())
        Purge(target, outcome, session.request.purge, open_files).run()

    session.on_each_target(purge)
