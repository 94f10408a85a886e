# SPDX-License-Identifier: GPL-3.0-or-later
"""A container's condition in one word, and the table of all containers with the worst first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...module_utils._model.errors import FAILURES_TO_LOOK
from ...module_utils._model.row_types import JobRow, Row, RunRow
from ...module_utils._model.text import shortened, spoken
from ...module_utils._proxmox.guest_config import HOLD_TAG
from .._planning.rows import title
from . import job_lines, run_lines
from .layout import aligned

WORST_FIRST = ("broken", "hung", "leftover", "idle", "working", "claimed", "kept", "free", "skipped")
NEEDS_ATTENTION = ("broken", "hung", "leftover")
_CONDITION_BY_REASON = {
    "busy": "working",
    "foreign_holder": "working",
    "in_progress": "working",
    "launched": "working",
    "dirty": "leftover",
    "respawning": "leftover",
    "restart_needed": "leftover",
    "clean": "free",
    "running": "working",
    "finished": "free",
    "no_run": "free",
    "gave_up": "hung",
    "retry_due": "hung",
    "kept": "kept",
    "claimed": "claimed",
}
_COMMAND_WIDTH = 40


def has_broken_card(row: Row) -> bool:
    return bool(row.get("lost_gpus")) or any(gpu.get("state") == "broken" for gpu in row["gpus"])


def is_in_healthy_use(row: Row) -> bool:
    """Tell whether a look has found only healthy jobs on the cards. The node then gives no advice."""
    return row["reason"] == "dirty" and bool(row["jobs"]) and not (row["advice"] or row["plan"])


def condition_of(row: Row) -> str:
    """Return the word of WORST_FIRST that describes the container: the worst of its reason, its cards and its runs."""
    if row["state"] in ("skipped", "not_reached"):
        return "skipped"
    cards = [gpu["state"] for gpu in row["gpus"] if gpu.get("state") in WORST_FIRST]
    by_reason = "broken" if has_broken_card(row) else _CONDITION_BY_REASON.get(row["reason"], "broken")
    if run_lines.down(row) and by_reason != "broken":
        return min([*cards, "hung"], key=_rank)
    # The reason `dirty` does not say whether the job is healthy. The states of the cards do.
    cards_decide = row["reason"] == "dirty" and by_reason != "broken" and cards
    return min(cards if cards_decide else [*cards, by_reason], key=_rank)


def worst_first(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (_rank(condition_of(row)), not _has_stalled_job(row)))


def _has_stalled_job(row: Row) -> bool:
    return any(job["state"] == "stalled" for job in row.get("jobs", ()))


def table(rows: Sequence[Row]) -> list[str]:
    """Return a table with a line for each job, and a line for each container that has no job or is in trouble."""
    cells = [(_title_with_hold(row), *line) for row in worst_first(rows) for line in _lines(row)]
    return aligned([("CONTAINER", "CARDS USED", "USER", "JOB", "AGE", "STATE"), *cells], "<<<<><")


def _title_with_hold(row: Row) -> str:
    return f"{title(row)} ({HOLD_TAG})" if row.get("held") else title(row)


def _rank(condition: str) -> int:
    return WORST_FIRST.index(condition)


def _lines(row: Row) -> Iterator[tuple[str, ...]]:
    jobs = [job for job in row.get("jobs", ()) if not job.get("ended")]
    with_a_job = {job.get("run") for job in jobs}
    dead = [run for run in run_lines.down(row) if run["name"] not in with_a_job]
    for run in dead:
        yield _share(0, row), run["user"], _with_attempt(run), spoken(run["age_seconds"]), run_lines.state(run)
    if condition_of(row) == "broken" or not (jobs or dead):
        used = sum(gpu.get("state") not in ("free", "claimed", "broken") for gpu in row["gpus"])
        yield _share(used, row), "-", "-", "-", _state(row)
    for job in sorted(jobs, key=lambda job: (job["state"] != "hung", job["live"], job["state"] != "stalled")):
        yield _job_line(job, row)


def _job_line(job: JobRow, row: Row) -> tuple[str, ...]:
    run = next((run for run in row.get("runs", ()) if run["name"] == job.get("run")), None)
    name = _with_attempt(run) if run else shortened(job_lines.command(job), _COMMAND_WIDTH)
    state = job_lines.state(job) if job["live"] else f"LEFTOVER ({job['kind']})"
    return _share(len(job["gpus"]), row), job["user"] or "-", name, spoken(job["age_seconds"]), state


def _with_attempt(run: RunRow) -> str:
    return f"{run['name']} (attempt {run['attempt']})"


def _share(count: int, row: Row) -> str:
    return f"{count} of {len(row['gpus'])}" if row["gpus"] else "-"


def _state(row: Row) -> str:
    claims = sorted({claim["name"] for gpu in row["gpus"] if (claim := gpu.get("claim"))})
    if row["state"] == "unreachable":
        return "!! UNREACHABLE"
    if row.get("left_down"):
        return "!! DOWN"
    if has_broken_card(row) or row["reason"] in FAILURES_TO_LOOK:
        return "!! UNREADABLE" if row["reason"] == "cannot_verify" else f"!! {_trouble(row)}"
    if row["reason"] == "foreign_holder":
        return "used from outside"
    if row["reason"] in ("clean", "claimed", "kept"):
        return f"claimed by {', '.join(claims)}" if claims else condition_of(row)
    return "LEFTOVER (memory)" if row["reason"] == "dirty" else str(row["reason"])


def _trouble(row: Row) -> str:
    return "CARD LOST OR UNFIT" if has_broken_card(row) else str(row["reason"]).upper()
