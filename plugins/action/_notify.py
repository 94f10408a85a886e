# SPDX-License-Identifier: GPL-3.0-or-later
"""Deliver the events that this host's calls have brought back, and return the receipts for their nodes."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._input.variables import ControllerAction
from ..plugin_utils._output import delivery, messages


class ActionModule(ControllerAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result = super().run(tmp, task_vars)
        by_owner: dict[str, list[dict[str, Any]]] = {}
        for event in self._task.args["events"]:
            by_owner.setdefault(event["settings_of"], []).append(event)
        receipts: dict[str, dict[str, dict[str, list[str] | None]]] = {}
        warnings = []
        for owner, events in by_owner.items():
            _, variable = self.variables_of(owner)
            urls = delivery.parse_urls(variable("gpu_reset_notify"))
            sent = delivery.deliver(urls, [(messages.of(event), event["sent_to"]) for event in events])
            for event, arrived in zip(events, sent.arrived):
                receipts.setdefault(event["host"], {}).setdefault(event["key"], {})[event["id"]] = arrived
            warnings += sent.warnings
        return {**result, "receipts": receipts, "warnings": warnings}
