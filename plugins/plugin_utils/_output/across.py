# SPDX-License-Identifier: GPL-3.0-or-later
"""A run on several machines in the status: how it stands as a whole, and where each of its ranks is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...module_utils._model.row_types import JobRow, Row, RunRow, StackRow
from ...module_utils._model.runs import Standing
from ...module_utils._model.text import counted, listing
from .._planning.parts import missing
from . import job_lines, run_lines
from .layout import labelled
from .run_lines import JoinedRun


def as_wholes(rows: Sequence[Row], runs: Sequence[JoinedRun]) -> list[Row]:
    """Return the rows, with the whole run's state in each of its parts. By itself, a part can look stuck."""
    wholes = {run.whole["together"]["id"]: Standing.of(run.whole).row() for run in runs if "together" in run.whole}

    def as_whole(run: RunRow) -> RunRow:
        return {**run, **wholes[run["together"]["id"]]} if "together" in run else run

    return [{**row, "runs": list(map(as_whole, row["runs"]))} if "runs" in row else row for row in rows]


def block(run: JoinedRun, rows: Sequence[Row]) -> Iterator[str]:
    """Yield the status lines of a run on several machines: its state, its missing parts and its stacks."""
    whole = run.whole
    by_place = {(row["host"], str(row["vmid"])): row for row in rows}
    jobs = {
        part.place: [job for job in by_place[part.host, part.key].get("jobs", ()) if job.get("run") == whole["name"]]
        for part in run.parts
    }
    count = counted(len(whole["together"]["parts"]), "machine")
    yield f"{whole['name']} on {count}  attempt {whole['attempt']}  {run_lines.state_and_why(whole)}"
    yield from labelled("parts", [f"{place} was not reached" for place in missing(run.parts)])
    missing_ranks = {
        rank for jobs_there in jobs.values() for job in jobs_there for rank in job.get("missing_ranks", ())
    }
    yield from labelled("stacks", [*stacks(jobs), *job_lines.nccl_says(sorted(missing_ranks))])


def stacks(jobs: Mapping[str, Sequence[JobRow]]) -> list[str]:
    """Return a line for each different stack of these jobs, which are keyed by their machine."""
    groups: dict[tuple[bool, tuple[str, ...]], list[tuple[str, StackRow]]] = {}
    for place, jobs_there in jobs.items():
        for stack in (stack for job in jobs_there for stack in job_lines.telling_stacks(job)):
            groups.setdefault((not stack["main"], tuple(stack["frames"])), []).append((place, stack))
    main_first = [groups[key] for key in sorted(groups, key=lambda key: key[0])]
    return job_lines.stack_lines([(_label(group), group[0][1]["where"]) for group in main_first])


def _label(group: Sequence[tuple[str, StackRow]]) -> str:
    """Name the ranks or processes that have this stack.

    Pids need their machine to be told apart, and so do ranks if each machine counts them from 0.
    """
    places = list(dict.fromkeys(place for place, _stack in group))
    ranks = [rank for _place, stack in group for rank in stack["ranks"]]
    pids = [pid for _place, stack in group for pid in stack["pids"]]
    joint: StackRow = {**group[0][1], "ranks": sorted(ranks), "pids": pids}
    if len(places) == 1:
        return f"{job_lines.stack_label(joint)} ({places[0]})"
    if all(job_lines.has_ranks(stack) for _place, stack in group) and len(set(ranks)) == len(ranks):
        return job_lines.stack_label(joint)
    return f"{counted(len(pids), 'process', 'processes')} ({listing(places, 3)})"
