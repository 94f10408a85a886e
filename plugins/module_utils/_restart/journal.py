# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's record of a restart, written before the stop so that any later run can finish it."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from .._linux import procfs, state
from .._model.errors import Reason, Refusal
from .._proxmox import node_files, tasks
from .._proxmox.tasks import Upid
from .._target.guest import Guest

FORMAT = 1
_PHASES = STOPPING, STARTING, RESTORING, DONE = "stopping", "starting", "restoring", "done"


@dataclass
class Journal:
    vmid: int
    boot_id: str
    phase: str = DONE
    identity: str = ""  # who sent the stop
    old_init: list[int] = field(default_factory=list)  # pid and start time
    after: str | None = None  # in place of `known` in release 1.0.0: the latest of those tasks, by the clock
    events: list[list[Any]] = field(default_factory=list)  # time, step, detail
    warnings: list[str] = field(default_factory=list)
    failure: list[Any] | None = None  # reason, message, advice, details
    futile: dict[str, int] = field(default_factory=dict)  # MiB by UUID that we restarted for
    hostname: str = ""
    known: list[str] | None = None  # the container's tasks before our stop
    start_sent: bool = False  # and not known to have failed
    known_at_start: list[str] | None = None  # its tasks when that last changed
    new_init: list[int] = field(default_factory=list)  # of the boot that we started
    init_signalled: bool = False  # so it may have gone down with no stop task
    carried_bytes: int | None = None
    format: int = FORMAT

    @classmethod
    def load(cls, vmid: int) -> Journal:
        """The journal of this boot. A reboot has stopped and started everything, and freed all memory.

        As a journal is synced and replaced in one step, a damaged one is from before a power loss too.
        """
        blank = cls(vmid, procfs.boot_id())
        try:
            stored = dict(json.loads(procfs.read(blank._spare_path) or procfs.read(blank._path)))
        except (ValueError, TypeError):
            return blank
        if "format" not in stored or stored.get("boot_id", blank.boot_id) != blank.boot_id:
            return blank
        if stored["format"] != FORMAT or stored.get("phase") not in _PHASES:
            raise Refusal(
                Reason.CANNOT_VERIFY,
                f"the journal {blank._path} is of a newer release: format {stored['format']}, {stored.get('phase')}",
                f"upgrade the collection; or see that container {vmid} runs, and remove the file",
            )
        return replace(blank, **{key.name: stored[key.name] for key in fields(cls) if key.name in stored})

    @property
    def refusal(self) -> Refusal | None:
        if not self.failure:
            return None
        code, message, advice, details = self.failure[:4]
        return Refusal(
            next((each for each in Reason if each.value == code), Reason.CANNOT_VERIFY), message, advice, details
        )

    def fail(self, refusal: Refusal) -> None:
        self.failure = [refusal.reason.value, refusal.message, refusal.advice, list(refusal.details)]

    def save(self) -> None:
        """It holds for one boot only, so while the disk is full, memory serves as well."""
        try:
            state.write_json(self._path, asdict(self))
        except OSError:
            state.write_json(self._spare_path, asdict(self))
        else:
            _remove(self._spare_path)

    def discard(self) -> None:
        _remove(self._path)
        _remove(self._spare_path)

    def tasks_before(self) -> list[str]:
        if self.known is not None:
            return self.known
        mark = tasks.find_upid(self.after or "")
        return [str(upid) for upid in node_files.tasks(self.vmid) if mark and upid <= mark]

    def tasks_since(self, known: list[str] | None = None) -> list[Upid]:
        """Those that start, stop or replace the container, since our decision to stop it or since `known`."""
        return tasks.power_tasks(node_files.tasks(self.vmid), self.tasks_before() if known is None else known)

    def mark_start(self, *, sent: bool) -> None:
        self.start_sent, self.new_init = sent, []
        self.known_at_start = [str(upid) for upid in node_files.tasks(self.vmid)]

    def is_of_another_container(self) -> bool:
        """Whether the id has been given away since."""
        renamed = self.hostname not in ("", node_files.config(self.vmid).name(self.vmid))
        return renamed or bool(self.identity and any(upid.kind in tasks.REPLACEMENTS for upid in self.tasks_since()))

    def stop_is_ours(self) -> bool:
        """Whether the container is down, or going down, because of us and of nobody after us."""
        if self.phase == DONE or self.new_init or self.is_of_another_container():
            return False
        if self.known_at_start is not None and not self.start_sent:
            # Its owner may have started it and shut it down from inside, which leaves no task.
            starts = (upid for upid in self.tasks_since(self.known_at_start) if upid.kind == "vzstart")
            if any(node_files.task(upid).succeeded for upid in starts):
                return False
        later = self.tasks_since()
        by_our_signal = self.init_signalled and all(upid.kind in tasks.STARTS for upid in later)
        return not self.old_init or by_our_signal or tasks.only_ours_since(later, self.identity)

    def boot_is_ours(self, guest: Guest) -> bool:
        if self.new_init or self.known is None:
            return guest.identity == self.new_init or (not self.new_init and self.phase == RESTORING)
        later = self.tasks_since(self.known_at_start)
        one_start = [upid.kind for upid in later] in (["vzstart"], ["hastart", "vzstart"])
        return self.start_sent and one_start and later[0].user == self.identity

    @property
    def _path(self) -> str:
        return f"{state.STATE_DIRECTORY}/journal/{self.vmid}.json"

    @property
    def _spare_path(self) -> str:
        return f"{state.RUN_DIRECTORY}/journal-{self.vmid}.json"


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
