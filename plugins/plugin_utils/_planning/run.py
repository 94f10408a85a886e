# SPDX-License-Identifier: GPL-3.0-or-later
"""A run: one playbook, or one call of a role in somebody's own play."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...module_utils._model.errors import Problem

RESET, PURGE, VERIFY, LAUNCH = "pct_gpu_reset", "torchinductor_cache_purge", "gpu_memory_assert", "pct_gpu_launch"


@dataclass(frozen=True)
class RunKind:
    """What sets one playbook or role apart."""

    module: str
    looks: bool = False  # a dirty card is no failure
    skips: bool = False  # guests that are no targets are counted, not failed
    follows: bool = False  # containers that have moved
    gives_orders: bool = False  # it looks at the runs, and then has the module gpu_run act on them
    watches: bool = False  # it does so by its own judgement
    continues: tuple[str, ...] = ()  # the roles on whose findings it builds


KINDS = {
    "reset_training_node.yml": RunKind(RESET),
    "reset_fleet.yml": RunKind(RESET, skips=True, follows=True),
    "prelaunch.yml": RunKind(RESET, follows=True),
    "relaunch.yml": RunKind(RESET),
    "watchdog.yml": RunKind("gpu_run_info", skips=True, gives_orders=True, watches=True),
    "gpu_runs.yml": RunKind("gpu_run_info", skips=True, gives_orders=True),
    "gpu_status.yml": RunKind("gpu_holder_info", looks=True, skips=True),
    "gpu_history.yml": RunKind("gpu_history_info", looks=True, skips=True),
    "gpu_targets": RunKind(RESET),  # it only counts
    "gpu_reset": RunKind(RESET),
    "cache_purge": RunKind(PURGE, continues=("gpu_reset",)),
    "gpu_verify": RunKind(VERIFY, continues=("gpu_reset", "cache_purge")),
    "gpu_launch": RunKind(LAUNCH, continues=("gpu_reset", "cache_purge", "gpu_verify")),
    "gpu_status": RunKind("gpu_holder_info", looks=True, skips=True),
}


@dataclass
class PlayRun:
    """What all hosts of one run have in common."""

    name: str  # a key of KINDS
    started: float
    check_mode: bool = False
    then: list[str] = field(default_factory=list)  # the modules whose work follows the reset
    # Registered results outlive their run. These two tell this run's from those of an earlier one.
    play: str = ""
    number: int = 0
    settings: dict[str, Any] = field(default_factory=dict)  # those that hold for the whole run
    notes: list[str] = field(default_factory=list)  # warnings for every row
    has_other_hosts: bool = False
    in_turns: bool = False  # under `serial` or `free`, hosts get here at different times
    awx_job: str = ""
    sliced: bool = False
    error: Problem | None = None  # a refusal of the whole run

    @property
    def kind(self) -> RunKind:
        return KINDS[self.name]

    @property
    def playbook(self) -> str:
        """Its name without `.yml`; nothing for a role."""
        return self.name.removesuffix(".yml") if self.name.endswith(".yml") else ""

    @property
    def launches(self) -> bool:
        return LAUNCH in (self.kind.module, *self.then)

    @property
    def launches_together(self) -> bool:
        return self.launches and bool(self.settings.get("launch_together"))

    @property
    def id(self) -> str:
        return f"{self.play}/{self.number}"
