# SPDX-License-Identifier: GPL-3.0-or-later
"""An invocation: one execution of one of our playbooks, or of one of our roles in somebody's own play."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...module_utils._model.errors import Problem

RESET = "pct_gpu_reset"
PURGE = "torchinductor_cache_purge"
VERIFY = "gpu_memory_assert"
LAUNCH = "pct_gpu_launch"


@dataclass(frozen=True)
class InvocationKind:
    """What sets one playbook or role apart."""

    module: str
    looks: bool = False  # it only looks, so a dirty card is no failure
    skips: bool = False  # guests that are no targets are counted, not failed
    follows: bool = False  # it follows containers that have moved to another node
    gives_orders: bool = False  # it looks at the runs, and then has the module gpu_run act on them
    watches: bool = False  # it gives those orders by its own judgement, as the watchdog
    continues: tuple[str, ...] = ()  # the roles on whose findings it builds


KINDS = {
    "reset_training_node.yml": InvocationKind(RESET),
    "reset_fleet.yml": InvocationKind(RESET, skips=True, follows=True),
    "prelaunch.yml": InvocationKind(RESET, follows=True),
    "relaunch.yml": InvocationKind(RESET),
    "watchdog.yml": InvocationKind("gpu_run_info", skips=True, gives_orders=True, watches=True),
    "gpu_runs.yml": InvocationKind("gpu_run_info", skips=True, gives_orders=True),
    "gpu_status.yml": InvocationKind("gpu_holder_info", looks=True, skips=True),
    "gpu_history.yml": InvocationKind("gpu_history_info", looks=True, skips=True),
    "gpu_targets": InvocationKind(RESET),  # it only counts
    "gpu_reset": InvocationKind(RESET),
    "cache_purge": InvocationKind(PURGE, continues=("gpu_reset",)),
    "gpu_verify": InvocationKind(VERIFY, continues=("gpu_reset", "cache_purge")),
    "gpu_launch": InvocationKind(LAUNCH, continues=("gpu_reset", "cache_purge", "gpu_verify")),
    "gpu_status": InvocationKind("gpu_holder_info", looks=True, skips=True),
}


@dataclass
class Invocation:
    """What all hosts of one invocation have in common."""

    name: str  # a key of KINDS
    started: float
    check_mode: bool = False
    then: list[str] = field(default_factory=list)  # the modules whose work follows the reset
    # Registered results outlive their invocation. `play` and `number` tell ours from those of an earlier one.
    play: str = ""  # a digest of the play's name and hosts
    number: int = 0  # counts up with each of our playbooks or roles that the host takes
    settings: dict[str, Any] = field(default_factory=dict)  # the settings that hold for all hosts
    notes: list[str] = field(default_factory=list)  # warnings for every row
    has_other_hosts: bool = False
    in_turns: bool = False  # under `serial` or `free`, hosts get here at different times
    awx_job: str = ""
    sliced: bool = False
    error: Problem | None = None  # a refusal of the whole invocation

    @property
    def kind(self) -> InvocationKind:
        return KINDS[self.name]

    @property
    def playbook(self) -> str:
        """Return the playbook's name without `.yml`, or "" for a role."""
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
