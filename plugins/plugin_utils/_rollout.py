# SPDX-License-Identifier: GPL-3.0-or-later
"""The guards of a run over many containers: the confirmation, the batches and the breaker."""

from __future__ import annotations

from collections.abc import Sequence

from ..module_utils._core.errors import Reason, Refusal
from ..module_utils._core.text import listing
from ._plan import ALL, Visit
from ._rows import Row

# Somebody's work is in the way, which says nothing against going on.
_HARMLESS = {reason.value for reason in (Reason.BUSY, Reason.FOREIGN_HOLDER, Reason.IN_PROGRESS)}


def needs_survey(visits: Sequence[Visit]) -> bool:
    """Whether live jobs could be ended in more than one container."""
    vmids = [vmid for visit in visits if visit.settings["live_jobs"] == "end" for vmid in visit.vmids]
    return len(vmids) > 1 or ALL in vmids


def confirm(visits: Sequence[Visit], given: int | None) -> Refusal | None:
    """Allow ending live jobs in just the containers that the survey found with one, if their count was given."""
    for visit in visits:
        visit.confirmed = [vmid for vmid, row in visit.survey.items() if row.get("would_end_live")]
    live = sorted({f"{visit.host}/{vmid}" for visit in visits for vmid in visit.confirmed or ()})
    if len(live) <= 1 or given == len(live):
        return None
    advice = f"add -e gpu_reset_confirm={len(live)} to end them all, or choose with --limit or -e vmid=ID"
    for visit in visits:
        for vmid in visit.confirmed or ():
            verdict = visit.blank_row(vmid, Refusal(Reason.BUSY, "its live job was left alone", advice))
            visit.rows[vmid] = {**verdict, **{key: visit.survey[vmid][key] for key in ("name", "gpus", "holders")}}
    wrong = "" if given is None else f", but gpu_reset_confirm is {given}"
    return Refusal(
        Reason.BUSY,
        f"this would end live jobs in {len(live)} containers ({listing(live, 50)}){wrong}; nothing was touched",
        advice,
    )


def batch_sizes(canary: int, batch: int) -> list[int]:
    """For `serial`, which repeats its last number."""
    return [canary, batch] if canary else [batch]


def breaker(rows: Sequence[Row], max_fail_percent: float) -> str:
    """Why the rollout must stop; nothing if it may go on."""
    tried = [row for row in rows if not row["skippable"] and not row.get("unreachable")]
    failed = [row for row in tried if row["refused"] and row["reason"] not in _HARMLESS]
    if len(failed) * 100 <= max_fail_percent * len(tried):
        return ""
    return f"{len(failed)} of the first {len(tried)} containers failed, which is over {max_fail_percent:g}%"
