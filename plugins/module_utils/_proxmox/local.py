# SPDX-License-Identifier: GPL-3.0-or-later
"""Root on the node, with no credentials: proxmoxer's local backend to act, the node's files to look."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from typing import Any

from .._linux import libraries
from .._linux.children import SEARCH_PATH
from .._linux.containers import container_pids, find_init
from .._model.errors import Reason, Refusal
from . import node_files
from .backend import AnswerLost, Backend, InternalError, Status, Unanswered
from .tasks import ProxmoxTask, Upid, find_upid

_READ_SECONDS = 60
_TASK_SECONDS = 24 * 3600  # pvesh blocks until its task ends, and ending pvesh would end the task


class Local(Backend):
    """Proxmox as root on the node."""

    identity = "root@pam"

    def __init__(self, node: str) -> None:
        self.node = node

    def request(self, vmid: int, action: str) -> Upid:
        try:
            answer = self._pvesh("post", f"nodes/{self.node}/lxc/{vmid}/status/{action}", _TASK_SECONDS)
        except Refusal as refusal:
            answer = refusal.message
            if not find_upid(answer):
                raise
        upid = find_upid(str(answer))
        if upid is None:
            raise AnswerLost(Reason.API_ERROR, f"pvesh ended without naming the {action} task")
        return upid

    def read_status(self, vmid: int) -> Status:
        if node_files.may_be_under_ha(vmid):
            answer = self._pvesh("get", f"nodes/{self.node}/lxc/{vmid}/status/current", _READ_SECONDS)
            if not isinstance(answer, dict) or "status" not in answer:
                raise Unanswered(Reason.API_ERROR, f"pvesh gave no status for container {vmid}", f"pct status {vmid}")
            return Status.parse(answer)
        init = find_init(container_pids(vmid))
        return Status(running=init is not None, pid=init, lock=node_files.config(vmid).get("lock"))

    def guests(self) -> dict[int, tuple[str, str]]:
        return node_files.guests()

    def task(self, upid: Upid) -> ProxmoxTask:
        return node_files.task(upid)

    def tasks(self, vmid: int) -> list[Upid]:
        return node_files.tasks(vmid)

    def _pvesh(self, method: str, path: str, seconds: float) -> Any:
        proxmoxer = libraries.load("proxmoxer", Reason.API_ERROR)
        # proxmoxer hands pvesh our environment. Hooks would inherit its secrets, and a
        # forwarded locale makes Perl print a warning that proxmoxer takes for an error.
        os.environ.clear()
        os.environ.update(PATH=SEARCH_PATH, HOME="/root", LC_ALL="C")
        try:
            return getattr(proxmoxer.ProxmoxAPI(backend="local", timeout=seconds), method)(path)
        except proxmoxer.ResourceException as error:
            # proxmoxer takes any warning for an error, and then gives the answer as that error's text.
            with contextlib.suppress(ValueError):
                return json.loads(error.content.strip().rpartition("\n")[2])
            raise InternalError(Reason.API_ERROR, f"pvesh: {error.content.strip()}", f"pvesh get /{path}") from None
        except (subprocess.TimeoutExpired, UnicodeDecodeError) as error:
            raise AnswerLost(Reason.API_ERROR, f"pvesh gave no readable answer: {error}") from None
        except OSError as error:
            raise Refusal(Reason.API_ERROR, f"pvesh cannot be run: {error}", "dpkg -V pve-manager") from None
