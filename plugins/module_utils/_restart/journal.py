# SPDX-License-Identifier: GPL-3.0-or-later
"""The node's record of a restart. It is written before the stop, so that any later reset can finish the restart."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from .._linux import procfs, state, store
from .._linux.containers import container_pids, find_init
from .._model.errors import Reason, Refusal
from .._proxmox import node_files, tasks
from .._proxmox.tasks import Upid
from .._target.container import Container

_LEFT_KEY = "futile"  # as format 1 stores mib_left_by_restart
STOPPING = "stopping"
STARTING = "starting"
RESTORING = "restoring"
DONE = "done"
_PHASES = (STOPPING, STARTING, RESTORING, DONE)


@dataclass
class Journal:
    """How far a restart has got, and what tells our stop and our start from anybody else's."""

    vmid: int
    boot_id: str
    phase: str = DONE
    identity: str = ""  # who sent the stop
    old_init: list[int] = field(default_factory=list)  # pid and start time
    events: list[list[Any]] = field(default_factory=list)  # time, step, detail
    warnings: list[str] = field(default_factory=list)
    failure: list[Any] | None = None  # reason, message, advice, details
    mib_left_by_restart: dict[str, int] = field(default_factory=dict)  # by UUID
    hostname: str = ""
    known: list[str] = field(default_factory=list)  # the container's tasks before our stop
    start_sent: bool = False  # our start was sent, and is not known to have failed
    known_at_start: list[str] | None = None  # the container's tasks when `start_sent` last changed
    new_init: list[int] = field(default_factory=list)  # pid and start time, of the boot that we started
    init_signalled: bool = False  # if so, the container may have gone down with no stop task
    carried_bytes: int | None = None

    @classmethod
    def load(cls, vmid: int) -> Journal:
        """Return the container's journal of this boot of the node, or a blank journal.

        An older journal means nothing, because a reboot has stopped and started everything, and freed all memory. A
        journal is synced and replaced in one step, so a damaged one is from before a power loss, and older too.
        """
        blank = cls(vmid, procfs.boot_id())

        def parse(stored: dict[str, Any]) -> Journal:
            if stored["boot_id"] != blank.boot_id:
                return blank
            if stored["phase"] not in _PHASES:
                raise ValueError(stored["phase"])
            stored = _converted(stored, vmid)
            return replace(blank, **{key.name: stored[key.name] for key in fields(cls) if key.name in stored})

        return store.read(blank._spare_path, parse) or store.read(blank._path, parse) or blank

    @property
    def refusal(self) -> Refusal | None:
        if not self.failure:
            return None
        code, message, advice, details = self.failure[:4]
        reason = next((reason for reason in Reason if reason.value == code), Reason.CANNOT_VERIFY)
        return Refusal(reason, message, advice, details)

    def fail(self, refusal: Refusal) -> None:
        self.failure = [refusal.reason.value, refusal.message, refusal.advice, list(refusal.details)]

    def save(self) -> None:
        """Store the journal on the disk, or under /run if that fails.

        A journal holds for one boot only, so while the disk is full, memory serves as well.
        """
        stored = asdict(self)
        stored[_LEFT_KEY] = stored.pop("mib_left_by_restart")
        try:
            store.write(self._path, stored, synced=True)
        except OSError:
            store.write(self._spare_path, stored)
        else:
            store.remove(self._spare_path)

    def discard(self) -> None:
        store.remove(self._path)
        store.remove(self._spare_path)

    def tasks_since(self, known: list[str] | None = None) -> list[Upid]:
        """Return the tasks that start, stop or replace the container, since our decision to stop it.

        With `known`, return those that are not among the `known` tasks instead.
        """
        return tasks.power_tasks(node_files.tasks(self.vmid), self.known if known is None else known)

    def mark_start(self, *, sent: bool) -> None:
        self.start_sent = sent
        self.new_init = []
        self.known_at_start = [str(upid) for upid in node_files.tasks(self.vmid)]

    def is_of_another_container(self) -> bool:
        """Tell whether the id has been given to another container since the journal was written."""
        renamed = self.hostname not in ("", node_files.config(self.vmid).name(self.vmid))
        return renamed or bool(self.identity and any(upid.kind in tasks.REPLACEMENTS for upid in self.tasks_since()))

    def stop_is_ours(self) -> bool:
        """Tell whether the container is down, or going down, because of us and of nobody after us."""
        if self.phase == DONE or self.new_init or self.is_of_another_container():
            return False
        if self.known_at_start is not None and not self.start_sent:
            # The container's owner may have started it, and then shut it down from inside, which leaves no task.
            starts = (upid for upid in self.tasks_since(self.known_at_start) if upid.kind == "vzstart")
            if any(node_files.task(upid).succeeded for upid in starts):
                return False
        later = self.tasks_since()
        by_our_signal = self.init_signalled and all(upid.kind in tasks.STARTS for upid in later)
        return not self.old_init or by_our_signal or tasks.only_ours_since(later, self.identity)

    def boot_is_ours(self, guest: Container) -> bool:
        """Tell whether the container's current boot comes from our start."""
        if self.new_init:
            return guest.identity == self.new_init
        later = self.tasks_since(self.known_at_start)
        one_start = [upid.kind for upid in later] in (["vzstart"], ["hastart", "vzstart"])
        return self.start_sent and one_start and later[0].user == self.identity

    @property
    def _path(self) -> str:
        return f"{state.STATE_DIRECTORY}/journal/{self.vmid}.json"

    @property
    def _spare_path(self) -> str:
        return f"{state.RUN_DIRECTORY}/journal-{self.vmid}.json"


def _converted(stored: dict[str, Any], vmid: int) -> dict[str, Any]:
    """Return a stored journal of format 1 with today's fields."""
    stored = {**stored, "mib_left_by_restart": stored.get(_LEFT_KEY, {})}
    if stored.get("known") is None:
        # Release 1.0.0 stored only the latest task before its stop. In the last phase, it took any boot for its own.
        mark = tasks.find_upid(stored.get("after") or "")
        stored["known"] = [str(upid) for upid in node_files.tasks(vmid) if mark and upid <= mark]
        init = find_init(container_pids(vmid)) if stored["phase"] == RESTORING else None
        if init and (stat := procfs.stat(init)):
            stored["new_init"] = [init, stat.start]
    return stored
