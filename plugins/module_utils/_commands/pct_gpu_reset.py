# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_reset: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._model.errors import bad_input
from .._proxmox import node_files
from .._request.request import Request
from .._restart.remote import RemoteRestart
from .answer import of_cards
from .resetting import reset_all
from .session import Session


def run(request: Request) -> dict[str, Any]:
    if request.selection is None:
        raise bad_input("vmid is empty", "name the container; gpu_release is the module for this machine itself")
    if request.credentials and (request.role.remote or not node_files.is_node()):
        remote = RemoteRestart(request.credentials, request, request.selection)
        session = Session(request)
        session.open_outcomes("", remote.vmids(), remote.serve)
        return of_cards(request, session.outcomes)
    return of_cards(request, reset_all(request))
