# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's record of a restart, written before the stop so that any later run can finish it."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any

from .._core.errors import Reason, Refusal
from .._system import procfs, state

FORMAT = 1
STOPPING, STARTING, RESTORING, DONE = "stopping", "starting", "restoring", "done"


@dataclass
class Journal:
    vmid: int
    boot_id: str
    phase: str = DONE
    identity: str = ""  # who sent the stop
    old_init: list[int] = field(default_factory=list)  # pid and start time
    after: str | None = None  # the container's latest task before our stop
    events: list[list[Any]] = field(default_factory=list)  # time, step, detail
    warnings: list[str] = field(default_factory=list)
    failure: list[Any] | None = None  # reason, message, advice, details
    futile: dict[str, int] = field(default_factory=dict)  # MiB by UUID that we restarted for
    format: int = FORMAT

    @classmethod
    def load(cls, vmid: int) -> Journal:
        """The journal of this boot. A reboot has stopped and started everything, and freed all memory."""
        blank = cls(vmid, procfs.boot_id())
        raw = procfs.read(blank.path)
        try:
            journal = cls(**json.loads(raw)) if raw else blank
        except (ValueError, TypeError):
            journal = None
        if journal is None or journal.format != FORMAT:
            raise Refusal(
                Reason.CANNOT_VERIFY,
                f"the journal {blank.path} is damaged, or of a newer release",
                f"upgrade the collection; or see that container {vmid} runs, and remove the file",
            )
        return journal if journal.boot_id == blank.boot_id else blank

    @classmethod
    def require_no_restart(cls, vmid: int) -> None:
        """For those who only look: a container in mid-restart, or without its /dev/shm, is not ready."""
        if cls.load(vmid).phase != DONE and state.is_flocked(state.lock_path(str(vmid))):
            raise Refusal(Reason.IN_PROGRESS, f"container {vmid} is being restarted", "run again in a moment")
        if os.path.ismount(state.parking_path(vmid)):
            raise Refusal(
                Reason.RESTART_UNSAFE,
                f"a restart of container {vmid} is unfinished, and its /dev/shm is not back",
                f"reset_training_node.yml -e vmid={vmid} finishes it",
            )

    @property
    def path(self) -> str:
        return f"{state.STATE_DIRECTORY}/journal/{self.vmid}.json"

    @property
    def refusal(self) -> Refusal | None:
        return Refusal(Reason(self.failure[0]), *self.failure[1:]) if self.failure else None

    def fail(self, refusal: Refusal) -> None:
        self.failure = [refusal.reason.value, refusal.message, refusal.advice, list(refusal.details)]

    def save(self) -> None:
        state.write_json(self.path, asdict(self))

    def discard(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
