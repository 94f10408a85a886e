# SPDX-License-Identifier: GPL-3.0-or-later
"""A history file as it is shown: what was ended, when, by whom, and how it came out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_JOB_KEYS = ("command", "kind", "live", "user", "age_seconds", "gpus", "used_mib", "state", "quiet_seconds", "stacks")


def event(path: str, entry: Mapping[str, Any]) -> dict[str, Any]:
    jobs = [job for job in entry["jobs"] if job["ended"]] if "jobs" in entry else _jobs_of_processes(entry)
    return {
        "time": entry["time"],
        "file": path,
        "asked_by": entry.get("asked_by"),
        "outcome": entry.get("outcome"),
        "jobs": [{key: job[key] for key in _JOB_KEYS} for job in jobs],
    }


def asker(asked_by: Mapping[str, Any]) -> str:
    """`ann@laptop with reset_training_node.yml, as root@pam`."""
    who = f"{asked_by['user']}@{asked_by['host']}" if asked_by.get("user") else "an unknown user"
    if asked_by.get("awx_job"):
        who = f"{asked_by.get('awx_user') or 'a schedule'} in AWX job {asked_by['awx_job']}"
    how = f" with {asked_by['playbook']}" if asked_by.get("playbook") else ""
    return who + how + (f", as {asked_by['identity']}" if asked_by.get("identity") else "")


def _jobs_of_processes(entry: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Release 1.0.0 recorded only processes."""
    return [
        {
            **{key: each.get(key) for key in _JOB_KEYS},
            "live": each["kind"] == "job",
            "gpus": sorted(map(int, each["gpu_mib"])),
            "used_mib": sum(each["gpu_mib"].values()),
            "stacks": [],
        }
        for each in entry["processes"]
        if each["kind"] not in (None, "worker", "launcher")
    ]
