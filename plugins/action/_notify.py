# SPDX-License-Identifier: GPL-3.0-or-later
"""Deliver the events that this host's calls have brought back, and return the receipts for their nodes."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._input.variables import ControllerAction
from ..plugin_utils._output import delivery, messages


class ActionModule(ControllerAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result = super().run(tmp, task_vars)
        events, urls = self._task.args["events"], delivery.parse_urls(self.variable("gpu_reset_notify"))
        sent = delivery.deliver(urls, [(messages.of(event), event["sent_to"]) for event in events])
        receipts: dict[str, dict[str, dict[str, list[str] | None]]] = {}
        for event, arrived in zip(events, sent.arrived):
            receipts.setdefault(event["host"], {}).setdefault(event["key"], {})[event["id"]] = arrived
        return {**result, "receipts": receipts, "warnings": sent.warnings}
