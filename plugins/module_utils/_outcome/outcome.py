# SPDX-License-Identifier: GPL-3.0-or-later
"""What happened to one container, gathered as it happens so that a failure still tells it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._model.errors import Reason, Refusal
from .._model.jobs import Job
from .._model.observation import Observation
from .._model.processes import Process
from .._model.row_types import CheckRow, EndRow, JobRow, LastingStates, Row, StepFindings, StopRow, TimelineRow
from .._model.run_verdict import RunsVerdict
from .._model.seam import Handover
from . import rows
from .ended import EndedJobs
from .readings import Readings

MAX_LISTED = 200


@dataclass
class Address:
    """Which container an outcome is about, and how it was reached.

    A field that is None is left out of the row, except for `vmid`.
    """

    node: str
    vmid: int | None
    name: str | None = None
    cluster: str | None = None
    backend: str | None = None
    identity: str | None = None  # who we are to Proxmox
    moved_to: str | None = None

    def row(self) -> Row:
        row: Row = {"node": self.node, "vmid": self.vmid}
        if self.name is not None:
            row["name"] = self.name
        if self.cluster is not None:
            row["cluster"] = self.cluster
        if self.backend is not None:
            row["backend"] = self.backend
        if self.identity is not None:
            row["identity"] = self.identity
        if self.moved_to is not None:
            row["moved_to"] = self.moved_to
        return row


class Evidence(NamedTuple):
    """What was there before the first signal."""

    facts: dict[str, Any]
    jobs: dict[tuple[int, int], JobRow]  # by the key of each job's head


def listed_jobs(seen: Observation) -> list[Job]:
    """Return the jobs that get a row, oldest first.

    Where there are too many, the jobs that need the least attention are left out.
    """
    worst_first = sorted(
        seen.jobs,
        key=lambda job: (
            not job.is_hung,
            not job.condition.is_stuck,
            job.live,
            -(job.findings.unused_seconds or 0),
            job.kept,
        ),
    )
    listed = {job.head.key for job in worst_first[:MAX_LISTED]}
    return [job for job in seen.jobs if job.head.key in listed]


class Outcome:
    """The story of one container that all steps share, and the result of each step. shown.py makes a row of it."""

    def __init__(self, address: Address, announce: Callable[[str], None] = lambda _: None) -> None:
        self.address = address
        self.action = "none"
        self.changed = False
        self.refusal: Refusal | None = None
        self.runs_verdict: RunsVerdict | None = None  # where only the runs were asked for, and not the cards
        self.ended_runs: set[str] = set()  # the runs whose live members have had a signal or a restart
        self.notices: LastingStates = {}  # about the jobs that do not use their cards
        self.readings = Readings()
        self.ended = EndedJobs()
        self.handover = Handover()
        self.evidence: Evidence | None = None
        self.evidence_file: str | None = None
        self.asked_by: dict[str, str | None] = {}
        self.started = time.time()
        self.acted_at = 0.0  # when the reset was over, by the monotonic clock
        self._announce = announce
        self._clock_read_at = self.started
        self._paused = 0.0  # seconds that went to other containers
        self._clock_runs = False
        self.findings: StepFindings = {}
        self._plan: list[str] = []
        self._stops: dict[str, StopRow] = {}
        self._ends: dict[tuple[int, int], EndRow] = {}
        self._timeline: list[TimelineRow] = []
        self._warnings: list[str] = []
        self._checks: dict[str, CheckRow] = {}

    def add(self, findings: StepFindings) -> None:
        self.findings.update(findings)

    def withdraw_pass(self) -> None:
        """Forget that the cards have passed, as they are about to be verified again."""
        self.findings.pop("cuda_visible_devices", None)
        self.findings.pop("claim", None)

    def predict(self, sentence: str) -> None:
        """Say what would be done if this were not check mode."""
        self._plan.append(sentence)

    def withdraw_predictions(self) -> None:
        self._plan.clear()

    @property
    def is_prediction(self) -> bool:
        """Tell whether check mode has left something undone, so that no later step can judge the cards."""
        return bool(self._plan)

    @property
    def ready(self) -> bool:
        is_verified = self.runs_verdict is None or self.runs_verdict.reason is Reason.LAUNCHED
        return is_verified and self.refusal is None and not self.is_prediction

    def note(self, step: str, detail: str, when: float | None = None) -> None:
        """Add a step to the timeline, at the time `when` or else now."""
        seconds = (time.time() if when is None else when) - self.started - self._paused
        self._timeline.append({"at": round(seconds, 3), "step": step, "detail": detail})

    def waiting(self, detail: str) -> None:
        """Note a wait, and show it on the terminal while it lasts."""
        self.note("wait", detail)
        node = self.address.node
        vmid = self.address.vmid
        self._announce(f"{node}/{vmid}: {detail}" if vmid else f"{node}: {detail}")

    @property
    def has_waited(self) -> bool:
        return any(event["step"] == "wait" for event in self._timeline)

    def will_end(self, processes: Iterable[Process], seen: Observation, condition: str = "") -> None:
        for process in processes:
            self._ends.setdefault(process.key, {**rows.process(process, seen), "condition": condition})

    def will_stop(self, manager: str, program: str, start: str, *, done: bool) -> None:
        self._stops[start] = {"manager": manager, "program": program, "start_again": start, "stopped": done}

    def warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)

    def check(self, name: str, result: str, detail: str = "") -> None:
        self._checks[name] = {"name": name, "result": result, "detail": detail}

    def acted(self, action: str) -> None:
        """Note that something was changed.

        The row names the first action, except that any later action but a launch takes the place of `signalled`.
        """
        self.changed = self.handover.acted = True
        if self.action == "none" or (self.action == "signalled" and action != "launched"):
            self.action = action

    def resume(self) -> None:
        """Start the container's clock again, unless that clock runs already, as in a step within a step."""
        if not self._clock_runs:
            self._paused += time.time() - self._clock_read_at
        self._clock_runs = True
        self._clock_read_at = time.time()

    def finish(self, refusal: Refusal | None) -> None:
        self.refusal = refusal
        self._clock_runs = False
        self._clock_read_at = time.time()

    def story(self) -> Row:
        """Return what was done and planned."""
        return {
            "action": self.action,
            "plan": self._plan,
            "ends": list(self._ends.values()),
            "stops": list(self._stops.values()),
            "timeline": sorted(self._timeline, key=lambda event: event["at"]),
            "checks": list(self._checks.values()),
        }

    def facts(self) -> Row:
        """Return what every command tells, with the findings of its steps."""
        return {
            **self.address.row(),
            **self.findings,
            "changed": self.changed or self.is_prediction,
            "warnings": self._warnings,
            "started": round(self.started, 3),
            "seconds": round(self._clock_read_at - self.started - self._paused, 2),
        }
