# SPDX-License-Identifier: GPL-3.0-or-later
"""The module pct_gpu_reset: its steps, in order."""

from __future__ import annotations

from typing import Any

from .._model.errors import bad_input
from .._outcome.outcome import Outcome
from .._proxmox import node_files
from .._request.request import Request
from .._restart.remote import RemoteRestart
from .answer import of_outcomes
from .resetting import reset_all


def run(request: Request) -> dict[str, Any]:
    return of_outcomes(request, reset_containers(request))


def reset_containers(request: Request) -> list[Outcome]:
    if request.selection is None:
        raise bad_input("vmid is empty", "name the container; gpu_release is the module for this machine itself")
    if request.credentials and (request.role.remote or not node_files.is_node()):
        return RemoteRestart(request.credentials, request.restart).run(request.selection, request.role.names)
    return reset_all(request)
