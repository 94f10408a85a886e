# SPDX-License-Identifier: GPL-3.0-or-later
"""The events in an outcome that people should be told of."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._model.advice import playbook
from .._model.row_types import Event, JobRow, LastingStates, Row
from .._outcome import shown
from .._outcome.outcome import Outcome


class Events(NamedTuple):
    """The news of one container."""

    happened: list[Event]
    states: LastingStates


def of(outcome: Outcome) -> Events:
    """Return what has happened to the container's jobs, and the lasting states of the container and its cards."""
    row = shown.with_cards(outcome)
    readings = outcome.readings
    states = dict(outcome.notices)
    if row.get("left_down"):
        advice = list(outcome.refusal.advice) if outcome.refusal else []
        states["container"] = {"down": {"kind": "down", "why": row["message"], "advice": advice}}
    elif readings.first:
        states["container"] = {}
    if readings.first:
        faults = [f"{card}: {fault}" for card in readings.first.cards for fault in card.faults]
        advice = ["see the cards with ", playbook("gpu_status.yml", vmid=row["vmid"])]
        states["cards"] = {
            why: {"kind": "card_lost", "why": why, "advice": advice} for why in (*row["lost_gpus"], *faults)
        }
    return Events(list(_ended_jobs(row)), states)


def about(job: JobRow) -> Event:
    """Return the part of an event that says which job is meant."""
    return {
        "command": job["command"],
        "notebook": job["notebook"],
        "user": job["user"],
        "where": next((stack["where"] for stack in job["stacks"]), None),
        "log": job["log"],
    }


def _ended_jobs(row: Row) -> Iterator[Event]:
    """Yield an event for each job that was ended as hung or unused. A run that was ended whole has its own event."""
    living_runs = {job["run"] for job in row["jobs"] if job["live"] and not job["ended"]}
    for job in row["jobs"]:
        has_no_other_event = not job["run"] or job["run"] in living_runs
        if job["ended"] and has_no_other_event and (job["ended_because"] or job["state"] == "hung"):
            yield {
                **about(job),
                "kind": "ended",
                "why": job["ended_because"] or "it was hung",
                "advice": ["see who has asked for that with ", playbook("gpu_history.yml", vmid=row["vmid"])],
            }
