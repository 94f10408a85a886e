# SPDX-License-Identifier: GPL-3.0-or-later
"""Deliver the events that this host's calls have brought back, and return the receipts for their nodes."""

from __future__ import annotations

from typing import Any

from ..module_utils._model.row_types import Receipt
from ..plugin_utils._input.variables import ControllerAction
from ..plugin_utils._output import delivery, messages
from ..plugin_utils._output.advice import Adviser
from ..plugin_utils._planning.progress import News
from ..plugin_utils._planning.rows import title


class ActionModule(ControllerAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result = super().run(tmp, task_vars)
        all_news: list[News] = self._task.args["events"]
        adviser = self.adviser(from_any_folder=True)
        audiences = {host: self.audience(host) for host in {news["settings_of"] for news in all_news}}
        letters = [_letter(news, audiences[news["settings_of"]], adviser) for news in all_news]
        warnings = delivery.deliver(letters)
        receipts: dict[str, dict[str, dict[str, Receipt | None]]] = {}
        for news, letter in zip(all_news, letters):
            of_container = receipts.setdefault(news["row"]["host"], {}).setdefault(news["key"], {})
            of_container[news["event"]["id"]] = letter.receipt()
        return {**result, "receipts": receipts, "warnings": warnings}


def _letter(news: News, audience: delivery.Audience, adviser: Adviser) -> delivery.Letter:
    """Return the message about one event, with its recipients and what the node remembers of earlier tries."""
    event = news["event"]
    row = news["row"]
    advice = adviser.spell(event.get("advice", ()), row, news["owners"])
    return delivery.Letter(
        messages.of(event, title(row), advice),
        audience.of(event.get("user")),
        sent_to=list(event.get("sent_to", ())),
        tried_at=list(event.get("tried_at", ())),
    )
