# SPDX-License-Identifier: GPL-3.0-or-later
"""The rounds in which the module gpu_run carries out the controller's orders, and the rows that come of them.

The play keeps one `Rounds` value. After each round of module runs, `next_round` makes the following one from it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._model.advice import playbook
from ...module_utils._model.errors import Problem, Reason, Refusal, bad_input, problem_of
from ...module_utils._model.row_types import GpuRow, Row, RunRow
from ...module_utils._model.run_verdict import verdict_on
from ...module_utils._model.runs import NOTE, RETRY, Order, RunFacts
from ...module_utils._model.seam import Handover
from . import tasks
from .answers import answer_for
from .calls import Call
from .invocation import Invocation
from .parts import Part, grouped, whole_of
from .rows import joint_story, place_of, with_advice
from .tasks import Task


@dataclass
class Rounds:
    """How far the orders of one playbook have got. Calls are keyed by their id, and containers by their key."""

    invocation_id: str = ""
    number: int = 0
    tasks: list[dict[str, Any]] = field(default_factory=list)  # each a Task
    orders: dict[str, dict[str, list[dict[str, Any]]]] = field(default_factory=dict)  # each an Order
    rows: dict[str, dict[str, Row]] = field(default_factory=dict)  # those that orders or other parts have changed
    error: Problem | None = None


def next_round(
    invocation: Invocation, calls: Mapping[str, Call], earlier: Rounds | None, answers: Mapping[str, Mapping[str, Row]]
) -> Rounds:
    """Return the next round. `calls` have the rows as they were before the last one, and `answers` are its results."""
    rounds = Rounds(invocation.id, earlier.number + 1, error=earlier.error) if earlier else Rounds(invocation.id)
    rows = _with_answers(calls, earlier or Rounds(), answers)
    runs = grouped(_parts(calls, rows))
    if earlier:
        current = [Task(**task) for task in earlier.tasks]
        for task in (task for task in current if task.run_id in runs):
            tasks.advance(task, runs[task.run_id], check_mode=invocation.check_mode)
    else:
        current, rounds.error = _first_tasks(invocation, runs)
    current = [task for task in current if task.run_id in runs]  # a run that is forgotten needs nothing more
    tasks.release_guarded(current, runs, invocation.settings, rounds.number)
    for task in current:
        for part, order in tasks.orders_for(task, runs[task.run_id], check_mode=invocation.check_mode):
            rounds.orders.setdefault(part.call, {}).setdefault(part.key, []).append(vars(order))
    rounds.tasks = list(map(vars, current))
    rounds.rows = _changed_rows(rows, runs, current, earlier)
    return rounds


def _with_answers(
    calls: Mapping[str, Call], earlier: Rounds, answers: Mapping[str, Mapping[str, Row]]
) -> dict[str, dict[str, Row]]:
    rows = {call_id: dict(call.rows) for call_id, call in calls.items()}
    for call_id, containers in earlier.orders.items():
        for key, orders in containers.items():
            answer = answer_for(calls[call_id], key, answers.get(call_id, {}))
            rows[call_id][key] = after_orders(rows[call_id][key], answer, [Order(**order) for order in orders])
    return rows


def _first_tasks(invocation: Invocation, runs: Mapping[str, Sequence[Part]]) -> tuple[list[Task], Problem | None]:
    if invocation.kind.watches:
        found = tasks.for_watchdog(runs, invocation.error)
        return found, tasks.hold_back_if_many(found, runs, invocation)
    if invocation.launches_together:
        return tasks.for_a_launch(runs), None
    name, wish = invocation.settings.get("run"), invocation.settings.get("run_state") or ""
    try:
        if wish and not name:
            raise bad_input(
                "gpu_run_state needs gpu_run, which names the run", ["list the runs with ", playbook("gpu_runs.yml")]
            )
        return (tasks.for_a_wish(runs, name, wish, invocation.settings["new_retries"]) if name else []), None
    except Refusal as refusal:
        return [], problem_of(refusal)


def _parts(calls: Mapping[str, Call], rows: Mapping[str, Mapping[str, Row]]) -> Iterator[Part]:
    for call_id, containers in rows.items():
        for key, row in containers.items():
            handover = Handover.of(row)
            for run in row.get("runs", ()):
                facts = RunFacts(**handover.runs[run["name"]])
                yield Part(call_id, key, calls[call_id].host, place_of(row), run, facts, handover.is_busy)


def after_orders(earlier: Row, later: Row, orders: Sequence[Order]) -> Row:
    """Return a container's row with what the module has answered to these orders."""
    before, after = Handover.of(earlier), Handover.of(later)
    handover = replace(before, events=[*before.events, *after.events], runs=dict(before.runs))
    if all(NOTE in order.steps for order in orders):  # nothing has changed for the runs
        trouble = [f"its runs' news could not be written down: {later['message']}"] if later["refused"] else []
        return {**earlier, "warnings": [*earlier["warnings"], *trouble], "_handover": vars(handover)}
    runs = {run["name"]: run for run in earlier["runs"]}
    answered = {run["name"]: run for run in later.get("runs", ())}
    for name in (order.name for order in orders if NOTE not in order.steps):
        if name in answered:
            action = (
                answered[name]["action"] if answered[name]["action"] != "none" else runs[name].get("action", "none")
            )
            runs[name] = {**answered[name], "action": action, "gpus": answered[name]["gpus"] or runs[name]["gpus"]}
            handover.runs[name] = after.runs[name]
        elif later["refused"]:
            problem = problem_of(Refusal(Reason(later["reason"]), later["message"], after.advice, later["details"]))
            handover.runs[name] = {**before.runs[name], "problem": problem}
        else:
            del runs[name]
    return {**_with_story(earlier, later), "runs": list(runs.values()), "_handover": vars(handover)}


def _with_story(earlier: Row, later: Row) -> Row:
    """Return the row with both timelines, and with the cards and jobs of the module run that has cleared them."""
    has_cleared = later["checks"] or later["ends"]
    row: Row = {**earlier, **later} if has_cleared else earlier.copy()
    if "launch" in later:
        row["launch"] = later["launch"]
    action = later["action"] if earlier["action"] == "none" else earlier["action"]
    return {**row, **joint_story(earlier, later), "action": action, "plan": [*earlier["plan"], *later["plan"]]}


def _changed_rows(
    rows: Mapping[str, Mapping[str, Row]],
    runs: Mapping[str, Sequence[Part]],
    current: Sequence[Task],
    earlier: Rounds | None,
) -> dict[str, dict[str, Row]]:
    """Return the rows whose verdict the orders, an obstacle or the other parts of a run have a say in."""
    earlier = earlier or Rounds()
    touched = {(call_id, key) for call_id, keys in earlier.rows.items() for key in keys}
    touched |= {(call_id, key) for call_id, orders in earlier.orders.items() for key in orders}
    obstacles = {task.run_id: task.obstacle for task in current if task.wish != RETRY or task.whole["retry_due"]}
    wholes: dict[tuple[str, str], dict[str, tuple[RunRow, Problem | None]]] = {}
    for run_id, parts in runs.items():
        whole = whole_of(parts)
        for part in parts:
            wholes.setdefault((part.call, part.key), {})[part.row["name"]] = whole, obstacles.get(run_id)
            if obstacles.get(run_id) or part.row.get("together"):
                touched.add((part.call, part.key))
    changed: dict[str, dict[str, Row]] = {}
    for call_id, key in touched:
        changed.setdefault(call_id, {})[key] = _with_verdict(rows[call_id][key], wholes.get((call_id, key), {}))
    return changed


def _with_verdict(row: Row, wholes: Mapping[str, tuple[RunRow, Problem | None]]) -> Row:
    if row["plan"] and not any(problem for _, problem in wholes.values()):
        planned: Row = {
            "reason": Reason.DIRTY.value,
            "message": "; ".join(row["plan"]),
            "refused": False,
            "details": [],
        }
        return with_advice({**row, **planned}, "")
    if not wholes and "launch" not in row and row["runs"] == [] and row.get("cuda_visible_devices"):
        message = "it was ready, but nothing was started, as another container is not"
        unclaimed: list[GpuRow] = [{**gpu, "claim": None} for gpu in row["gpus"]]
        unused: Row = {"ready": False, "refused": True, "reason": Reason.LAUNCH_FAILED.value, "message": message}
        return with_advice({**row, **unused, "gpus": unclaimed}, "")
    runs: list[RunRow] = [
        {**whole, "action": own.get("action", "none")}
        for own in row["runs"]
        for whole, _ in [wholes.get(own["name"], (own, None))]
    ]
    problems = {name: problem for name, (_, problem) in wholes.items() if problem}
    verdict = verdict_on(runs, problems, row["vmid"])
    judged: Row = {
        "reason": verdict.reason.value,
        "message": verdict.message,
        "details": list(verdict.details),
        "refused": verdict.is_refusal,
        "ready": verdict.reason is Reason.LAUNCHED,
    }
    return with_advice({**row, **judged}, verdict.advice)
