# SPDX-License-Identifier: GPL-3.0-or-later
"""What happened to one container, gathered as it happens so that a failure still tells it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from .._model.errors import NotATarget, Reason, Refusal
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.text import printable_tree
from . import rows
from .ended import EndedJobs

MAX_LISTED = 200
# In a row only where they apply.
OPTIONAL_KEYS = (
    "name",
    "cluster",
    "backend",
    "identity",
    "moved_to",
    "verified",
    "caches",
    "restart_ends",
    "shm_parked_at",
    "shm_carried_bytes",
    "evidence",
    "evidence_file",
    "cuda_visible_devices",
    "claim",
    "launch",
    "history",
    "left_down",
)


@dataclass
class Handover:
    """What a role's next step needs to know. It is data, and is never shown."""

    job_caches: list[str] = field(default_factory=list)  # encoded places
    would_end: list[int] = field(default_factory=list)
    ends_live_job: bool = False
    ends_hung_job: bool = False
    acted: bool = False  # something was ended, so a job that is there afterwards has come back
    would_lose: list[str] = field(default_factory=list)  # `shm` and `tmp`, if a restart would take their data
    is_here: bool = False  # the node has this container
    looked_up: bool = False  # the API has nothing against a reset
    awaits_verification: bool = False  # restarted through the API
    peers: dict[str, str] = field(default_factory=dict)  # the cluster's nodes, with their addresses

    def take_over(self, earlier: Mapping[str, Any]) -> None:
        """Begin with what an earlier module run has handed over."""
        self.job_caches, self.would_end = list(earlier.get("job_caches", ())), list(earlier.get("would_end", ()))
        self.acted = bool(earlier.get("acted"))


class Evidence(NamedTuple):
    """What was there before the first signal."""

    facts: dict[str, Any]
    jobs: dict[tuple[int, int], dict[str, Any]]  # by their head's key


def listed_jobs(seen: Observation) -> list[Job]:
    """Return its jobs, oldest first. Where there are too many, those that need no attention are left out."""
    worst_first = sorted(seen.jobs, key=lambda job: (not job.is_hung, not job.condition.is_stuck, job.live, job.kept))
    listed = {job.head.key for job in worst_first[:MAX_LISTED]}
    return [job for job in seen.jobs if job.head.key in listed]


class Outcome:
    def __init__(self, node: str, vmid: int | None, announce: Callable[[str], None] = lambda _: None) -> None:
        self.node = node
        self.vmid = vmid
        self.action = "none"
        self.changed = False
        self.ready = False
        self.refusal: Refusal | None = None
        self.plan: list[str] = []
        self.stops: list[dict[str, Any]] = []
        self.name: str | None = None
        self.cluster: str | None = None
        self.backend: str | None = None
        self.identity: str | None = None
        self.moved_to: str | None = None
        self.verified: bool | None = None
        self.caches: list[dict[str, Any]] | None = None
        self.restart_ends: list[dict[str, Any]] | None = None
        self.shm_parked_at: str | None = None
        self.shm_carried_bytes: int | None = None
        self.evidence: Evidence | None = None
        self.evidence_file: str | None = None
        self.cuda_visible_devices: str | None = None
        self.claim: str | None = None
        self.launch: dict[str, Any] | None = None
        self.history: list[dict[str, Any]] | None = None
        self.left_down: bool | None = None
        self.asked_by: dict[str, str | None] = {}
        self.ended = EndedJobs()
        self.handover = Handover()
        self._announce = announce
        self._started = time.time()
        self._ended = self._started
        self._paused = 0.0  # seconds that went to other containers
        self._timeline: list[dict[str, Any]] = []
        self._warnings: list[str] = []
        self._checks: dict[str, dict[str, str]] = {}
        self.reset_ended_at = 0.0  # by the monotonic clock
        self._first: Observation | None = None
        self._latest: Observation | None = None
        self._frozen = False
        self._ends: dict[tuple[int, int], dict[str, Any]] = {}

    def note(self, step: str, detail: str, when: float | None = None) -> None:
        at = (time.time() if when is None else when) - self._started - self._paused
        self._timeline.append({"at": round(at, 3), "step": step, "detail": detail})

    def waiting(self, detail: str) -> None:
        """Note a wait, and show it on the terminal while it lasts."""
        self.note("wait", detail)
        self._announce(f"{self.node}/{self.vmid}: {detail}" if self.vmid else f"{self.node}: {detail}")

    @property
    def has_waited(self) -> bool:
        return any(event["step"] == "wait" for event in self._timeline)

    @property
    def has_observed(self) -> bool:
        return self._first is not None

    def will_end(self, processes: Iterable[Process], seen: Observation, condition: str = "") -> None:
        for process in processes:
            self._ends.setdefault(process.key, {**rows.process(process, seen), "condition": condition})

    def will_stop(self, manager: str, program: str, start: str, *, done: bool) -> None:
        stop = {"manager": manager, "program": program, "start_again": start}
        self.stops = [*(each for each in self.stops if each["start_again"] != start), {**stop, "stopped": done}]

    def first_commands(self) -> set[tuple[str, ...]]:
        """Return the command lines of our holders, as first observed. A pool's worker has only that of its pool."""
        holders = self._first.ours if self._first else []
        return {each.process.argv for each in holders if not (each.live and each.process.forked)}

    def warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)

    def check(self, name: str, result: str, detail: str = "") -> None:
        self._checks[name] = {"name": name, "result": result, "detail": detail}

    def acted(self, action: str) -> None:
        self.changed = self.handover.acted = True
        if self.action == "none" or (self.action == "signalled" and action != "launched"):
            self.action = action

    def observed(self, seen: Observation) -> None:
        self._first = self._first or seen
        self._latest = self._latest if self._frozen else seen

    def freeze_readings(self) -> None:
        """Keep the cards as they were verified, whatever a launch then puts on them."""
        self._frozen = self._latest is not None

    def forget_claims(self) -> None:
        self._latest = self._latest and replace(self._latest, claims={})

    def diagnosed(self, seen: Observation, closer: Observation) -> None:
        self._first = closer if self._first is seen else self._first
        self._latest = closer

    def lost_sight(self) -> None:
        """The last reading no longer describes the cards, and must not be shown as their state."""
        self._latest = None

    def resume(self) -> None:
        self._paused += time.time() - self._ended
        self._ended = time.time()

    def finish(self, refusal: Refusal | None) -> None:
        self.refusal = refusal
        self.ready = refusal is None and not self.plan
        self._ended = time.time()

    def shown_evidence(self) -> dict[str, Any]:
        facts, jobs = self.evidence or Evidence({}, {})
        shown: dict[str, Any] = printable_tree({**facts, "jobs": self.ended.rows_with(jobs)})
        return shown

    def _job_rows(self) -> list[dict[str, Any]]:
        """Return the jobs as first observed, and those with a card that came later and were ended."""
        first = self._first
        found = {job.head.key: rows.job(job, first) for job in listed_jobs(first)} if first else {}
        every = (row for row in self.ended.rows_with(found) if row["kind"] != rows.CPU_JOB)
        return [{key: value for key, value in row.items() if key not in ("log_tail", "signs")} for row in every]

    def as_dict(self, *, with_handover: bool = False) -> dict[str, Any]:
        """The row as it is shown, so with printable text."""
        refusal, first = self.refusal, self._first
        kept = self._latest.kept if self._latest and self.ready else []
        reason = refusal.reason if refusal else Reason.KEPT if kept else Reason.CLEAN if self.ready else Reason.DIRTY
        message = rows.kept_sentence(self._latest) if self._latest and kept else "; ".join(self.plan)
        if self.launch and self.ready:
            reason, message = Reason.LAUNCHED, rows.launch_sentence(self.launch)
        row = {
            "node": self.node,
            "vmid": self.vmid,
            "ready": self.ready,
            "reason": reason.value,
            "message": refusal.message if refusal else message,
            "details": refusal.details if refusal else [],
            "advice": refusal.advice if refusal else "",
            "refused": refusal is not None,
            "skippable": isinstance(refusal, NotATarget),
            "action": self.action,
            "changed": self.changed or bool(self.plan),
            "plan": self.plan,
            "gpus": [rows.gpu(card, first, self._latest) for card in first.cards] if first else [],
            "lost_gpus": list(first.missing) if first else [],
            "holders": [rows.holder(holder, first) for holder in first.holders[:MAX_LISTED]] if first else [],
            "monitors": [rows.holder(holder, first) for holder in first.monitors[:MAX_LISTED]] if first else [],
            "jobs": self._job_rows(),
            "ends": list(self._ends.values()),
            "stops": self.stops,
            "timeline": sorted(self._timeline, key=lambda event: event["at"]),
            "checks": list(self._checks.values()),
            "warnings": self._warnings,
            "started": round(self._started, 3),
            "seconds": round(self._ended - self._started - self._paused, 2),
            **{key: value for key in OPTIONAL_KEYS if (value := getattr(self, key)) is not None},
        }
        if self.evidence:
            row["evidence"] = self.shown_evidence()
        result: dict[str, Any] = printable_tree(row)
        return {**result, "_handover": asdict(self.handover)} if with_handover else result
