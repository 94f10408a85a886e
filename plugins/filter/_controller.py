# SPDX-License-Identifier: GPL-3.0-or-later
"""The controller's pure functions, as the roles call them. Each has its page beside this file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..plugin_utils._planning import guards
from ..plugin_utils._planning.plan import plan
from ..plugin_utils._planning.progress import HostProgress

Variables = Mapping[str, Any]


def calls(host: Variables, *, counting: bool = False, moved: bool = False) -> list[dict[str, Any]]:
    if "_gpu_plan" not in host:  # the play began in its middle
        return []
    progress = HostProgress(host, counting=counting)
    return progress.due_elsewhere() if moved else progress.due()


def events(host: Variables, *, counting: bool = False) -> list[dict[str, Any]]:
    return HostProgress(host, counting=counting).events() if "_gpu_plan" in host else []


def survey(host: Variables) -> dict[str, Any]:
    progress = HostProgress(host, counting=True)
    return {"host": progress.host, "run": vars(progress.run), "calls": list(map(vars, progress.calls()))}


def breaker(hosts: Iterable[Variables]) -> str:
    planned = [HostProgress(host) for host in hosts if "_gpu_plan" in host]
    rows = (row for each in planned for call in each.calls() for row in call.rows.values())
    return guards.breaker(rows, planned[0].run.settings["max_fail_percent"]) if planned else ""


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "_plan": plan,
            "_calls": calls,
            "_events": events,
            "_survey": survey,
            "_count": guards.count,
            "_breaker": breaker,
        }
