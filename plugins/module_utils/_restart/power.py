# SPDX-License-Identifier: GPL-3.0-or-later
"""Stopping and starting a container, each followed to its real end."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import TypeVar

from .._linux.clock import Deadline
from .._model.errors import Reason, Refusal
from .._proxmox.backend import AnswerLost, Backend, Unanswered
from .._proxmox.tasks import STARTS, STOPS, ProxmoxTask, Upid, power_tasks

T = TypeVar("T")

# A node forwards a request for up to 30 s, so a lost request can still arrive that late.
LOST_REQUEST_SECONDS = 35
_HA_START_SECONDS = 600
_RETRY_PAUSE = 2.0
_LOG_TAIL = 10
_PASSING_OBSTACLE = re.compile(r"can't lock file|is locked|no quorum|already running")


class OutOfTime(Refusal):
    """Our time is up, and Proxmox is still working on the task."""


class PowerCycle:
    """The stop and the start of one container."""

    def __init__(self, backend: Backend, vmid: int, note: Callable[[str, str], None]) -> None:
        self._backend = backend
        self._vmid = vmid
        self._note = note

    def known_tasks(self) -> list[str]:
        return [str(upid) for upid in self._backend.tasks(self._vmid)]

    def stop(self, known: Collection[str], deadline: Deadline, *, already_sent: bool = False) -> None:
        """Stop the container, and send the stop at most once. `known` are the container's tasks before that stop."""
        upid = None if already_sent else self._send("stop")
        upid = upid or self._find(STOPS, known, deadline)
        if upid is None:
            raise Refusal(Reason.API_ERROR, "Proxmox never got our stop; the container still runs", "run again")
        self._note("stop", f"task {upid}")
        task = self._follow(upid, deadline)
        if task.succeeded and upid.kind == "hastop":
            self._await_ha_stop(deadline)
        elif not task.succeeded and self._ask(lambda: self._backend.status(self._vmid), deadline).running:
            raise Refusal(
                Reason.RESTART_UNSAFE,
                f"the stop failed and the container still runs: {task.exit_status}",
                f"run again when that is over; to look: pct config {self._vmid}; pvenode task log '{upid}'",
            )

    def start(self, deadline: Deadline, is_up: Callable[[], bool], sending: Callable[[bool], None]) -> list[str]:
        """Start the container, again and again while the obstacle is of a kind that passes. Return the task's warnings.

        `is_up` tells whether there is a new init. We need it because Proxmox also says "already running" until a stop's
        hooks have ended. `sending` is called with True before each attempt, and with False when an attempt is known to
        have failed.
        """
        problem = ""
        log: tuple[str, ...] = ()
        for _poll in deadline.polls(_RETRY_PAUSE):
            if is_up():
                return []
            sending(True)
            try:
                task = self._try_start(deadline)
            except Refusal as refusal:
                latest_problem = refusal.message
                is_unanswered = isinstance(refusal, Unanswered)
            else:
                if task.succeeded:
                    return task.warnings
                latest_problem = task.exit_status or ""
                is_unanswered = False
                log = task.log
            # Otherwise Proxmox may yet carry the start out.
            if log or _PASSING_OBSTACLE.search(latest_problem):
                sending(False)
            if not is_unanswered and not _PASSING_OBSTACLE.search(latest_problem):
                problem = latest_problem
                break
            if latest_problem != problem:
                self._note("retry", f"the start is tried again: {latest_problem}")
            problem = latest_problem
        raise Refusal(
            Reason.CONTAINER_STOPPED,
            f"container {self._vmid} is DOWN: it was stopped, and its start failed: {problem}",
            f"remove the cause and run again, which starts it; to see more: pct start {self._vmid} --debug",
            log[-_LOG_TAIL:],
        )

    def _try_start(self, deadline: Deadline) -> ProxmoxTask:
        known = self.known_tasks()
        upid = self._send("start") or self._find(STARTS, known, deadline)
        if upid is None:
            raise Unanswered(Reason.API_ERROR, "Proxmox did not get the request")
        self._note("start", f"task {upid}")
        task = self._follow(upid, deadline)
        if task.succeeded and upid.kind == "hastart":
            self._await_ha_start(deadline.within(_HA_START_SECONDS))
        return task

    def _send(self, action: str) -> Upid | None:
        """Send a stop or a start, and return its task. Return None if the answer was lost."""
        try:
            return self._backend.request(self._vmid, action)
        except AnswerLost:
            self._note(action, "no answer came; looking for the task")
            return None

    def _find(self, kinds: tuple[str, ...], known: Collection[str], deadline: Deadline) -> Upid | None:
        """Wait for the task of a request whose answer was lost. Return None if no such task of ours appears."""
        for _poll in deadline.within(LOST_REQUEST_SECONDS).polls():
            for upid in power_tasks(self._ask(lambda: self._backend.tasks(self._vmid), deadline), known):
                if upid.kind in kinds and upid.user == self._backend.identity:
                    return upid
        return None

    def _follow(self, upid: Upid, deadline: Deadline) -> ProxmoxTask:
        for _poll in deadline.polls():
            task = self._ask(lambda: self._backend.task(upid), deadline)
            if task.exit_status is not None:
                return task
        raise OutOfTime(Reason.IN_PROGRESS, f"task {upid} has not ended", f"pvenode task log '{upid}'")

    def _await_ha_stop(self, deadline: Deadline) -> None:
        for _poll in deadline.polls(1):
            status = self._ask(lambda: self._backend.status(self._vmid), deadline)
            # A start sent before HA has taken note of the stop would be overtaken by it.
            if not status.running and status.ha_state in ("stopped", None):
                return
            if status.ha_state == "error":
                raise Refusal(
                    Reason.RESTART_UNSAFE,
                    f"HA could not stop the container and has put ct:{self._vmid} in state error",
                    self._ha_advice(),
                )
        raise OutOfTime(Reason.IN_PROGRESS, "HA has not stopped the container yet", "ha-manager status")

    def _await_ha_start(self, deadline: Deadline) -> None:
        """Wait until the container runs here, or HA has moved it to another node."""
        for _poll in deadline.polls(1):
            try:
                status = self._ask(lambda: self._backend.status(self._vmid), deadline)
            except Refusal:
                if self._backend.node_of(self._vmid) != self._backend.node:
                    return
                raise
            if status.running:
                return
            if status.ha_state == "error":
                break
        raise Refusal(Reason.CONTAINER_STOPPED, f"HA did not start it; {self._ha_advice()}")

    def _ha_advice(self) -> str:
        return f"ha-manager set ct:{self._vmid} --state disabled, remove the cause, then set it to started"

    def _ask(self, question: Callable[[], T], deadline: Deadline) -> T:
        """Return the answer to a read-only question, asking again while the API is away and the deadline allows."""
        for _poll in deadline.polls(_RETRY_PAUSE):
            try:
                return question()
            except Unanswered:
                continue
        return question()
