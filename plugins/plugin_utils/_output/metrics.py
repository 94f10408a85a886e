# SPDX-License-Identifier: GPL-3.0-or-later
"""The report in Prometheus' text format. The label `user` is the only one whose text a container chose."""

from __future__ import annotations

import calendar
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._model.jobs import State
from ...module_utils._model.row_types import JobRow, Row
from ...module_utils._model.runs import RunState
from ...module_utils._model.text import TIME_FORMAT
from .report import Report

# In the names that begin with `run_`, the word means one execution of a playbook. They are public, so they stay.
_HELP = {
    "run_finished": "Whether the playbook came to its end.",
    "run_ready": "Whether every container that was not skipped is ready.",
    "run_failed": "Whether the playbook was refused, or failed for a container.",
    "run_timestamp_seconds": "When the playbook ended.",
    "run_duration_seconds": "How long the playbook took.",
    "container_ready": "Whether the container is ready.",
    "container_reason_info": "The container's reason code.",
    "container_reachable": "Whether its host answered.",
    "container_left_down": "Whether a restart of ours has stopped it, and not started it.",
    "container_unverifiable": "Whether its cards could not be read or verified.",
    "runs_given_up": "Whether the watchdog has given up on a run there.",
    "runs": "Runs that the node has a record of, by state.",
    "host_reachable": "Whether the host answered.",
    "container_restarted": "Whether the playbook restarted it.",
    "container_broken_cards": "Cards that are lost, unfit or unreadable.",
    "card_used_bytes": "Memory in use at the last reading.",
    "cards_held": "Cards on which the user has a job or a leftover.",
    "cards_unused": "Those of the cards on which all that the user has is unused, hung or a leftover.",
    "jobs": "Jobs that the playbook left, by state.",
    "job_quiet_seconds": "The longest time for which one of those jobs is proven not to have moved.",
    "job_unused_seconds": "The longest time for which one of those jobs is proven to have left its cards unused.",
    "job_card_idle_seconds": "The longest time for which one of those jobs is proven to have sent its cards no work.",
    "idling_jobs": "Those of the jobs that have sent their cards no work for idle_after.",
    "ended_jobs": "Jobs that the playbook ended, by state.",
}
_STATES = (*(state.value for state in State), "leftover")
_USER_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,31}")
_MOST_USERS = 16  # in one container
_OTHER_USERS = "(other)"

Sample = tuple[str, dict[str, Any], float]  # the metric's name, the labels and the value


def text(report: Report, *, finished: bool = True) -> str:
    samples: list[Sample] = [("run_finished", {}, finished), ("run_ready", {}, report["ready"])]
    if finished and not report["check_mode"]:
        began = calendar.timegm(time.strptime(report["started"], TIME_FORMAT))
        failed = bool(report["error"]) or any(row["failed"] for row in report["containers"])
        samples += [("run_timestamp_seconds", {}, began + report["seconds"]), ("run_failed", {}, failed)]
    if finished:
        samples.append(("run_duration_seconds", {}, report["seconds"]))
    samples += [sample for row in report["containers"] for sample in (*_of_row(row), *_of_runs(row))]
    samples += _of_hosts(report["containers"])
    lines: dict[str, list[str]] = {name: [] for name in _HELP}
    for name, labels, value in samples:
        all_labels = {"playbook": report["playbook"] or "role", **labels}
        pairs = ",".join(f'{key}="{_escaped(str(label))}"' for key, label in all_labels.items())
        lines[name].append(f"cleanslate_gpu_{name}{{{pairs}}} {value + 0}\n")  # adding 0 turns True into 1
    return "".join(
        f"# HELP cleanslate_gpu_{name} {_HELP[name]}\n# TYPE cleanslate_gpu_{name} gauge\n{''.join(series)}"
        for name, series in lines.items()
        if series
    )


def _of_hosts(rows: Sequence[Row]) -> list[Sample]:
    """Return for each host whether it has answered.

    A host that is down names no containers, so the series of its containers cannot show the outage.
    """
    tried = [row for row in rows if row["state"] != "not_reached"]
    silent = {row["host"] for row in tried if row["state"] == "unreachable"}
    return [("host_reachable", {"host": host}, host not in silent) for host in sorted({row["host"] for row in tried})]


def _place_of(row: Row) -> dict[str, Any]:
    return {"host": row["host"], "vmid": row["vmid"] or row["name"] or "all"}


def _of_runs(row: Row) -> Iterator[Sample]:
    """Count the container's runs by state. A container that is skipped because it is stopped may have runs too."""
    if "runs" not in row or (row["state"] == "skipped" and not row["runs"]):
        return
    place = _place_of(row)
    yield "runs_given_up", place, any(run["gave_up"] for run in row["runs"])
    for state in RunState:
        yield "runs", {**place, "state": state.value}, sum(run["state"] == state.value for run in row["runs"])


def _of_row(row: Row) -> Iterator[Sample]:
    if row["state"] == "skipped":
        return
    place = _place_of(row)
    yield "container_ready", place, row["ready"]
    yield "container_reason_info", {**place, "reason": row["reason"]}, 1
    if row["state"] == "not_reached":
        return
    yield "container_reachable", place, row["state"] != "unreachable"
    if row["state"] != "unreachable":
        yield "container_left_down", place, bool(row.get("left_down"))
        yield "container_unverifiable", place, row["reason"] == "cannot_verify"
    yield "container_restarted", place, row["action"] == "restarted"
    yield from _of_cards(row, place)


def _of_cards(row: Row, place: dict[str, Any]) -> Iterator[Sample]:
    broken = sum(gpu["state"] == "broken" for gpu in row["gpus"])
    if row["gpus"] or row["lost_gpus"]:  # cards that were not read are not thereby sound
        yield "container_broken_cards", place, broken + len(row["lost_gpus"])
    for gpu in row["gpus"]:
        if gpu["used_bytes"] is not None:
            yield "card_used_bytes", {**place, "gpu": gpu["index"], "uuid": gpu["uuid"]}, gpu["used_bytes"]
    if row["gpus"]:
        yield from _of_jobs(row["jobs"], row.get("jobs_left_out", {}), place)


def _of_jobs(all_jobs: Sequence[JobRow], left_out: Mapping[str, int], place: dict[str, Any]) -> Iterator[Sample]:
    """Count the jobs by state. `left_out` has the numbers of the jobs for which the row had no room."""
    for state in _STATES:
        jobs = [job for job in all_jobs if (job["state"] or "leftover") == state]
        remaining = [job for job in jobs if not job["ended"]]
        yield "jobs", {**place, "state": state}, len(remaining) + left_out.get(state, 0)
        yield "ended_jobs", {**place, "state": state}, len(jobs) - len(remaining)
        if state in ("stalled", "hung"):
            yield (
                "job_quiet_seconds",
                {**place, "state": state},
                max((job["quiet_seconds"] or 0 for job in remaining), default=0),
            )
    staying = [job for job in all_jobs if not job["ended"]]
    yield from _of_idleness(staying, place)
    yield from _of_users(staying, place)


def _of_idleness(jobs: Sequence[JobRow], place: dict[str, Any]) -> Iterator[Sample]:
    yield "job_unused_seconds", place, max((job.get("unused_seconds") or 0 for job in jobs), default=0)
    yield "job_card_idle_seconds", place, max((job.get("card_idle_seconds") or 0 for job in jobs), default=0)
    yield "idling_jobs", place, sum(bool(job.get("idles")) for job in jobs)


def _of_users(jobs: Sequence[JobRow], place: dict[str, Any]) -> Iterator[Sample]:
    """Count each user's cards. A card that two users share counts for both."""
    named = _named_users(jobs)
    held: dict[str, set[int]] = {}
    used: dict[str, set[int]] = {}
    for job in (job for job in jobs if job["gpus"]):
        user = str(job["user"]) if job["user"] in named else _OTHER_USERS
        is_unused = not job["live"] or job["state"] == State.HUNG.value or job.get("unused_seconds")
        held.setdefault(user, set()).update(job["gpus"])
        used.setdefault(user, set()).update(() if is_unused else job["gpus"])
    for user, cards in sorted(held.items()):
        yield "cards_held", {**place, "user": user}, len(cards)
        yield "cards_unused", {**place, "user": user}, len(cards - used[user])


def _named_users(jobs: Sequence[JobRow]) -> list[str]:
    """Return the users that get series of their own: the owners of the largest jobs, if their names are plain."""
    largest_first = sorted(jobs, key=lambda job: (-len(job["gpus"]), -job["used_mib"]))
    names = dict.fromkeys(job["user"] or "" for job in largest_first)
    return list(filter(_USER_NAME.fullmatch, names))[:_MOST_USERS]


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
