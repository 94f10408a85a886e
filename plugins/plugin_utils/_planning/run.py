# SPDX-License-Identifier: GPL-3.0-or-later
"""A run: one playbook, or one call of a role in somebody's own play."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._input.settings import Settings
from .calls import Call
from .rows import Problem, Row

_RESET = ("reset", "lookup", "release", "restart", "reconnect", "recheck")
_WHOLE_RESET = (*_RESET, "purge", "verify")


@dataclass(frozen=True)
class Kind:
    steps: tuple[str, ...]
    playbook: str = ""  # none for a role
    counts: bool = False  # live jobs, before it ends any
    looks: bool = False  # a dirty card is no failure
    skips: bool = False  # guests that are no targets are counted, not failed
    follows: bool = False  # containers that have moved
    continues: tuple[str, ...] = ()  # the roles on whose findings it builds

    @property
    def launches(self) -> bool:
        return "launch" in self.steps


KINDS = {
    "reset_training_node.yml": Kind(_WHOLE_RESET, "reset_training_node", counts=True),
    "reset_fleet.yml": Kind(_WHOLE_RESET, "reset_fleet", counts=True, skips=True, follows=True),
    "prelaunch.yml": Kind(_WHOLE_RESET, "prelaunch", counts=True, follows=True),
    "gpu_status.yml": Kind(("status",), "gpu_status", looks=True, skips=True),
    "relaunch.yml": Kind((*_WHOLE_RESET, "launch"), "relaunch", counts=True),
    "gpu_history.yml": Kind(("history",), "gpu_history", looks=True, skips=True),
    "gpu_launch": Kind(("launch",), continues=("gpu_reset", "cache_purge", "gpu_verify")),
    "gpu_targets": Kind((), counts=True),
    "gpu_reset": Kind(_RESET, counts=True),
    "cache_purge": Kind(("purge",), continues=("gpu_reset",)),
    "gpu_verify": Kind(("verify",), continues=("gpu_reset", "cache_purge")),
    "gpu_status": Kind(("status",), looks=True, skips=True),
}


@dataclass
class Run:
    name: str  # a key of KINDS
    started: float
    check_mode: bool = False
    # Registered results outlive their run. These two tell this run's from those of an earlier one.
    play: str = ""
    number: int = 0
    settings: Settings = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # warnings for every row
    needs_count: bool = False
    awx_job: str = ""
    sliced: bool = False
    error: Problem | None = None  # a refusal of the whole run

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def id(self) -> str:
        return f"{self.play}/{self.number}"


@dataclass
class Part:
    """One host's part of the plan."""

    run: Run
    calls: list[Call]

    @classmethod
    def load(cls, registered: Mapping[str, Any]) -> Part | None:
        if "run" not in registered:
            return None
        return cls(Run(**registered["run"]), [Call(**call) for call in registered["calls"]])

    def rows(self) -> list[Row]:
        return [row for call in self.calls for table in (call.survey or {}, call.rows) for row in table.values()]

    def dump(self) -> dict[str, Any]:
        return {"run": vars(self.run), "calls": [vars(call) for call in self.calls]}
