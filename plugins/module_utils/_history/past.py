# SPDX-License-Identifier: GPL-3.0-or-later
"""A history file as it is shown: what was ended or what has become of a run, when, and by whom."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from .._model.row_types import HistoryRow, JobRow
from .._model.text import masked

_JOB_KEYS = ("command", "kind", "live", "user", "age_seconds", "gpus", "used_mib", "state", "quiet_seconds", "stacks")
_NEWER_KEYS = ("unused_seconds", "ended_because", "run", "notebook")


def event(path: str, entry: Mapping[str, Any]) -> HistoryRow:
    """Return the row of a history entry, with the jobs that were ended.

    A job's `ended` is None where the entry does not say.
    """
    jobs = entry["jobs"] if "jobs" in entry else _jobs_of_processes(entry)
    ended_jobs = [job for job in jobs if job["ended"] is not False and not _has_survived(job, entry.get("outcome"))]
    return {
        "time": entry["time"],
        "file": path,
        "asked_by": entry.get("asked_by"),
        "outcome": entry.get("outcome"),
        "run_event": entry.get("run_event"),
        "jobs": [_as_shown(job) for job in ended_jobs],
    }


def _as_shown(job: Mapping[str, Any]) -> JobRow:
    stored = {**{key: job[key] for key in _JOB_KEYS}, **{key: job.get(key) for key in _NEWER_KEYS}}
    return {**cast(JobRow, stored), "command": masked(job["command"]), "ended": job["ended"]}


def asker(asked_by: Mapping[str, Any]) -> str:
    """Return the words for who has asked, such as `ann@laptop with reset_training_node.yml, as root@pam`."""
    who = f"{asked_by['user']}@{asked_by['host']}" if asked_by.get("user") else "an unknown user"
    if asked_by.get("awx_job"):
        who = f"{asked_by.get('awx_user') or 'a schedule'} in AWX job {asked_by['awx_job']}"
    how = f" with {asked_by['playbook']}" if asked_by.get("playbook") else ""
    return who + how + (f", as {asked_by['identity']}" if asked_by.get("identity") else "")


def _has_survived(job: Mapping[str, Any], outcome: Mapping[str, Any] | None) -> bool:
    """Tell whether a job that an entry lists as ended has really survived.

    Release 1.1.0 wrote `ended` before the signal, but its timeline names the processes that were stuck.
    """
    if outcome is None or outcome["ready"] or outcome["action"] == "restarted":
        return False
    stuck = " ".join(moment["detail"] for moment in outcome["timeline"] if moment["step"] == "stuck")
    return any(f"(pid {pids['node_pid'] or pids['container_pid']})" in stuck for pids in job["pids"])


def _jobs_of_processes(entry: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the jobs of an entry of release 1.0.0, which recorded only processes, and not which of them it ended.

    That release always ended leftovers. A lone job is what the entry was written for, but one of several jobs may have
    been spared.
    """
    holders = [process for process in entry["processes"] if process["kind"] not in (None, "worker", "launcher")]
    # NVML charges an orphan's memory to its dead parent, so an orphan gets what the other holders do not account for.
    unexplained = {
        str(gpu["index"]): (gpu["used_mib"] or 0)
        - sum(process["gpu_mib"].get(str(gpu["index"]), 0) for process in holders)
        for gpu in entry["gpus"]
    }
    jobs = []
    for holder in holders:
        live = holder["kind"] == "job"
        mib = holder["gpu_mib"]
        if not (mib or live):
            mib = {index: size for index, size in unexplained.items() if size > 0}
            unexplained = {}
        cards = {"gpus": sorted(map(int, mib)), "used_mib": sum(mib.values())}
        ended = True if not live or len(holders) == 1 else None
        jobs.append(
            {**{key: holder.get(key) for key in _JOB_KEYS}, **cards, "live": live, "stacks": [], "ended": ended}
        )
    return jobs
