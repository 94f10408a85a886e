# SPDX-License-Identifier: GPL-3.0-or-later
"""A run's report: its rows in their final form, its verdict, and the files and statistics made from them."""

from __future__ import annotations

import json
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..module_utils._core.errors import FAILURES_TO_LOOK, Reason, Refusal, bad_input
from ..module_utils._core.text import printable_tree
from ._plan import ALL, Visit
from ._rows import Row
from ._settings import PREFIX, Lookup
from ._store import Run

SCHEMA = 1
STATES = ("ready", "not_ready", "skipped", "unreachable", "not_reached")
_INTERNAL = ("refused", "skippable", "skipped", "unreachable", "job_caches", "would_end", "would_end_live", "looked_up")


def rows_of(visit: Visit, run: Run) -> dict[str, Row]:
    """By vmid, with a row also for each container that the run never got to."""
    found = {vmid: _final(row, _state(row, run), run) for vmid, row in visit.rows.items()}
    if not found and not {"reset", "release", "status", "purge", "verify"} & set(visit.done):
        why = f"the breaker stopped the rollout: {run.halted}" if run.halted else "the run was refused"
        advice = "fix the failures, or raise gpu_reset_max_fail_percent" if run.halted else ""
        refusal = Refusal(Reason.CANNOT_VERIFY, f"not reached; {why}", advice)
        found = {vmid: _final(visit.blank_row(vmid, refusal), "not_reached", run) for vmid in visit.vmids}
    elif run.error:
        missing = (vmid for vmid in visit.survey if vmid not in found)
        refusal = Refusal(Reason.CANNOT_VERIFY, "not reached; the run was refused")
        found.update({vmid: _final(visit.blank_row(vmid, refusal), "not_reached", run) for vmid in missing})
    return found


def build(visits: Sequence[Visit], run: Run) -> dict[str, Any]:
    rows = [row for visit in visits for row in rows_of(visit, run).values()]
    # Two nodes may have pointed to the same moved container; the visit that did something tells more.
    unique = {(row["host"], row["vmid"]): row for row in sorted(rows, key=lambda row: row["changed"])}
    rows = sorted(unique.values(), key=lambda row: (_natural(row["host"]), row["vmid"] or 0))
    judged = [row for row in rows if row["state"] != "skipped"]
    if run.error is None and not judged:
        run = replace(run)
        skipped = f" (all {len(rows)} were skipped)" if rows else ""
        run.refuse(bad_input(f"no container matched{skipped}", "check vmid, --limit and gpu_reset_match_*"))
    counts = Counter(row["state"] for row in rows)
    report: dict[str, Any] = printable_tree(
        {
            "schema": SCHEMA,
            "playbook": run.playbook,
            "check_mode": run.check_mode,
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(run.started)),
            "seconds": round(time.time() - run.started, 1),
            "ready": run.error is None and all(row["ready"] for row in judged),
            "counts": {state: counts[state] for state in STATES},
            "error": run.error,
            "containers": rows,
        }
    )
    return report


def failures_of(host: str, visits: Sequence[Visit], run: Run) -> list[Row]:
    """The failed rows of the containers that an inventory host stands for."""
    return [
        row
        for visit in visits
        for vmid, row in rows_of(visit, run).items()
        if row["failed"] and host in visit.owners.get(vmid, visit.owners.get(ALL, ()))
    ]


def reporters(visits: Sequence[Visit], run: Run) -> list[str]:
    """The hosts that may have to fail, and one of the others: each host costs the report a fork."""
    troubled = [visit for visit in visits if any(row["failed"] for row in rows_of(visit, run).values())]
    failing = {owner: None for visit in troubled for owners in visit.owners.values() for owner in owners}
    others = [visit.carrier for visit in visits if visit.carrier not in failing]
    return [*failing, *others[:1]]


def statistics(report: dict[str, Any]) -> dict[str, Any]:
    """For set_stats. These become variables of later jobs, so they have no text that a container chose."""
    containers = {
        f"{row['host']}/{row['vmid'] or 'all'}": {
            **{key: row[key] for key in ("node", "vmid", "ready", "reason", "state", "action")},
            "gpu_uuids": [gpu["uuid"] for gpu in row["gpus"] if re.fullmatch(r"[\w-]+", gpu["uuid"])],
        }
        for row in report["containers"]
    }
    return {"gpu_baseline_ready": report["ready"], "gpu_baseline": containers}


def paths(lookup: Lookup) -> dict[str, str]:
    """The report files that are asked for. One that could not be written is refused before anything changes."""
    given = {name: str(lookup(PREFIX + name) or "").strip() for name in ("report", "html_report")}
    wanted = {name: path for name, path in given.items() if path}
    for name, path in wanted.items():
        target = Path(os.path.expanduser(path)).absolute()
        existing = next((parent for parent in target.parents if parent.exists()), target)
        if target.is_dir() or not existing.is_dir() or not os.access(existing, os.W_OK):
            raise bad_input(f"{PREFIX}{name}: {path} cannot be written on the controller", "give the path of a file")
    return wanted


def write_files(report: dict[str, Any], run: Run) -> list[str]:
    texts = {}
    if run.settings.get("report"):
        texts[run.settings["report"]] = json.dumps(report, indent=1) + "\n"
    if run.settings.get("html_report"):
        from ._html import page

        texts[run.settings["html_report"]] = page(report)
    for path, text in texts.items():
        target = Path(os.path.expanduser(path)).resolve()
        if target.exists() and not target.is_file():  # such as /dev/null, which must not be replaced
            target.write_text(text, encoding="utf-8")
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        # For its owner alone, as it has command lines.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=target.parent, delete=False) as draft:
            draft.write(text)
        Path(draft.name).replace(target)
    return list(texts)


def _state(row: Row, run: Run) -> str:
    if row.get("unreachable"):
        return "unreachable"
    if row.get("skipped") or (row["skippable"] and run.skips):
        return "skipped"
    return "ready" if row["ready"] else "not_ready"


def _final(row: Row, state: str, run: Run) -> Row:
    failed = state != "skipped" and row["refused"] and (not run.looks or row["reason"] in FAILURES_TO_LOOK)
    public = {key: value for key, value in row.items() if key not in _INTERNAL}
    return {"caches": [], **public, "state": state, "failed": failed}


def _natural(name: str) -> list[tuple[int, str]]:
    return [(int(digits or 0), text) for digits, text in re.findall(r"([0-9]{1,9})|([^0-9]+)", name)]
