# SPDX-License-Identifier: GPL-3.0-or-later
"""What an invocation means for each inventory host: its rows, its result, and whether it fails."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...module_utils._model.row_types import Row
from ...module_utils._model.text import listing
from .._planning.calls import Call
from .._planning.invocation import PURGE, Invocation
from .._planning.moves import Entry
from .._planning.rows import title
from . import summary
from .report import Error, all_ready, public


def rows_by_host(entries: Sequence[Entry], hosts: Iterable[str]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {host: [] for host in hosts}
    for entry in entries:
        for host in rows.keys() & entry.owners:
            rows[host].append(entry.row)
    return rows


def result(rows: Sequence[Row], error: Error | None) -> dict[str, Any]:
    """Return a host's gpu_baseline_result."""
    ready = not error and all_ready(rows)
    shown = [public(row) for row in rows]
    cards = shown[0].get("cuda_visible_devices", "") if ready and len(shown) == 1 else ""
    return {"ready": ready, "containers": shown, "cuda_visible_devices": cards}


def failures(
    invocation: Invocation,
    rows: Mapping[str, Sequence[Row]],
    error: Error | None,
    calls: Sequence[Call],
    *,
    whole: bool,
) -> dict[str, str]:
    """Return a short message for each host that fails. The summary tells the rest.

    `whole` says that this is the final report of a playbook or of gpu_report, and not the report after one role.
    """
    if error:
        return dict.fromkeys(rows, f"the playbook was refused: {error['reason']}")
    if invocation.name == "gpu_targets" and not whole:
        return {}
    asking = set() if whole or invocation.kind.module == PURGE else {call.caller for call in calls}
    messages = {host: _failure(its_rows, whole=whole, has_asked=host in asking) for host, its_rows in rows.items()}
    return {host: message for host, message in messages.items() if message}


def _failure(rows: Sequence[Row], *, whole: bool, has_asked: bool) -> str:
    # After a purge, a host does not fail again for the verdict of the role before.
    if failed := [public(row) for row in rows if row["failed"] and (whole or not row.get("verdict_is_earlier"))]:
        return listing((f"{title(row)}: {row['reason']}" for row in failed), 3)
    return "no container matched" if has_asked and all(row["state"] == "skipped" for row in rows) else ""


def after_role(invocation: Invocation, rows: Mapping[str, Sequence[Row]], hosts: Iterable[str]) -> str:
    """Return the text that one role shows: its own findings, for the hosts that have just been through it."""
    shown = {
        title(row): row
        for host in hosts
        for row in rows.get(host, ())
        if row["state"] not in ("skipped", "not_reached")
    }
    lines: list[str] = []
    for row in shown.values():
        only_purged = invocation.kind.module == PURGE and (row.get("verdict_is_earlier") or not row["failed"])
        lines += summary.caches(public(row)) if only_purged else summary.block(public(row))
    return "" if invocation.name == "gpu_targets" else "\n".join(lines)
