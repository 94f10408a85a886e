# SPDX-License-Identifier: GPL-3.0-or-later
"""The rounds in which the module gpu_run carries out the controller's orders, and the rows that come of them.

The play keeps one `Rounds` value. After each round, `next_round` makes the following value from it.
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
from .parts import RunPart, grouped, whole_of
from .rows import joint_story, place_of, with_advice
from .tasks import Task


@dataclass
class Rounds:
    """How far the orders of one playbook have got. Calls are keyed by their id, and containers by their key."""

    invocation_id: str = ""
    number: int = 0
    tasks: list[dict[str, Any]] = field(default_factory=list)  # each a Task
    orders: dict[str, dict[str, list[dict[str, Any]]]] = field(default_factory=dict)  # each an Order
    rows: dict[str, dict[str, Row]] = field(default_factory=dict)  # only the rows that orders or other parts changed
    error: Problem | None = None


def next_round(
    invocation: Invocation, calls: Mapping[str, Call], earlier: Rounds | None, answers: Mapping[str, Mapping[str, Row]]
) -> Rounds:
    """Return the next round. `calls` have the rows from before the last round, and `answers` are its results."""
    rounds = Rounds(invocation.id, earlier.number + 1, error=earlier.error) if earlier else Rounds(invocation.id)
    rows = _with_answers(calls, earlier or Rounds(), answers)
    runs = grouped(_parts(calls, rows))
    if earlier:
        open_tasks = [Task(**task) for task in earlier.tasks]
        for task in (task for task in open_tasks if task.run_id in runs):
            tasks.advance(task, runs[task.run_id], check_mode=invocation.check_mode)
    else:
        open_tasks, rounds.error = _first_tasks(invocation, runs)
    open_tasks = [task for task in open_tasks if task.run_id in runs]  # a run that is forgotten needs nothing more
    tasks.release_guarded(open_tasks, runs, invocation.settings, rounds.number)
    for task in open_tasks:
        for part, order in tasks.orders_for(task, runs[task.run_id], check_mode=invocation.check_mode):
            rounds.orders.setdefault(part.call, {}).setdefault(part.key, []).append(vars(order))
    rounds.tasks = list(map(vars, open_tasks))
    rounds.rows = _changed_rows(rows, runs, open_tasks, earlier)
    return rounds


def _with_answers(
    calls: Mapping[str, Call], earlier: Rounds, answers: Mapping[str, Mapping[str, Row]]
) -> dict[str, dict[str, Row]]:
    """Return the rows of all calls, with what the orders of the `earlier` round have brought."""
    rows = {call_id: dict(call.rows) for call_id, call in calls.items()}
    for call_id, containers in earlier.orders.items():
        for key, orders in containers.items():
            answer = answer_for(calls[call_id], key, answers.get(call_id, {}))
            rows[call_id][key] = after_orders(rows[call_id][key], answer, [Order(**order) for order in orders])
    return rows


def _first_tasks(invocation: Invocation, runs: Mapping[str, Sequence[RunPart]]) -> tuple[list[Task], Problem | None]:
    """Return the tasks with which the invocation begins, and its refusal if there is one."""
    if invocation.kind.watches:
        retries = tasks.for_watchdog(runs, invocation.error)
        return retries, tasks.hold_back_if_many(retries, runs, invocation)
    if invocation.launches_together:
        return tasks.for_a_launch(runs), None
    name = invocation.settings.get("run")
    wish = invocation.settings.get("run_state") or ""
    try:
        if wish and not name:
            raise bad_input(
                "gpu_run_state needs gpu_run, which names the run", ["list the runs with ", playbook("gpu_runs.yml")]
            )
        return (tasks.for_a_wish(runs, name, wish, invocation.settings["new_retries"]) if name else []), None
    except Refusal as refusal:
        return [], problem_of(refusal)


def _parts(calls: Mapping[str, Call], rows: Mapping[str, Mapping[str, Row]]) -> Iterator[RunPart]:
    for call_id, containers in rows.items():
        for key, row in containers.items():
            handover = Handover.of(row)
            for run in row.get("runs", ()):
                facts = RunFacts(**handover.runs[run["name"]])
                yield RunPart(call_id, key, calls[call_id].host, place_of(row), run, facts, handover.is_busy)


def after_orders(earlier: Row, later: Row, orders: Sequence[Order]) -> Row:
    """Return a container's row with what the module has answered to these orders."""
    before = Handover.of(earlier)
    after = Handover.of(later)
    handover = replace(before, events=[*before.events, *after.events], runs=dict(before.runs))
    if all(NOTE in order.steps for order in orders):  # nothing has changed for the runs
        trouble = [f"its runs' news could not be written down: {later['message']}"] if later["refused"] else []
        return {**earlier, "warnings": [*earlier["warnings"], *trouble], "_handover": vars(handover)}
    runs = {run["name"]: run for run in earlier["runs"]}
    answered = {run["name"]: run for run in later.get("runs", ())}
    for name in (order.name for order in orders if NOTE not in order.steps):
        if name in answered:
            runs[name] = _updated_run(runs[name], answered[name])
            handover.runs[name] = after.runs[name]
        elif later["refused"]:
            problem = problem_of(Refusal(Reason(later["reason"]), later["message"], after.advice, later["details"]))
            handover.runs[name] = {**before.runs[name], "problem": problem}
        else:  # the order was to forget the run
            del runs[name]
    return {**_with_story(earlier, later), "runs": list(runs.values()), "_handover": vars(handover)}


def _updated_run(earlier: RunRow, later: RunRow) -> RunRow:
    """Return the later row of a run, with the earlier action and cards where it has none of its own."""
    action = later["action"] if later["action"] != "none" else earlier.get("action", "none")
    return {**later, "action": action, "gpus": later["gpus"] or earlier["gpus"]}


def _with_story(earlier: Row, later: Row) -> Row:
    """Return the row with both timelines. It has the later cards and jobs only if that module has cleared them."""
    has_cleared = later["checks"] or later["ends"]
    row: Row = {**earlier, **later} if has_cleared else earlier.copy()
    if "launch" in later:
        row["launch"] = later["launch"]
    action = later["action"] if earlier["action"] == "none" else earlier["action"]
    return {**row, **joint_story(earlier, later), "action": action, "plan": [*earlier["plan"], *later["plan"]]}


def _changed_rows(
    rows: Mapping[str, Mapping[str, Row]],
    runs: Mapping[str, Sequence[RunPart]],
    open_tasks: Sequence[Task],
    earlier: Rounds | None,
) -> dict[str, dict[str, Row]]:
    """Return the rows whose verdict depends on an order, on an obstacle or on the other parts of a run."""
    earlier = earlier or Rounds()
    touched = {(call_id, key) for call_id, keys in earlier.rows.items() for key in keys}
    touched |= {(call_id, key) for call_id, orders in earlier.orders.items() for key in orders}
    obstacles = {task.run_id: task.obstacle for task in open_tasks if task.wish != RETRY or task.whole["retry_due"]}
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
    """Return the row with its reason and advice. `wholes` has each run as a whole, with its obstacle, by name."""
    if row["plan"] and not any(problem for _whole, problem in wholes.values()):
        planned: Row = {
            "reason": Reason.DIRTY.value,
            "message": "; ".join(row["plan"]),
            "refused": False,
            "details": [],
        }
        return with_advice({**row, **planned}, "")
    has_no_run = not wholes and "launch" not in row and row["runs"] == []
    if has_no_run and row.get("cuda_visible_devices"):
        message = "it was ready, but nothing was started, as another container is not"
        unclaimed: list[GpuRow] = [{**gpu, "claim": None} for gpu in row["gpus"]]
        unused: Row = {"ready": False, "refused": True, "reason": Reason.LAUNCH_FAILED.value, "message": message}
        return with_advice({**row, **unused, "gpus": unclaimed}, "")
    runs: list[RunRow] = []
    for part in row["runs"]:
        whole, _problem = wholes.get(part["name"], (part, None))
        runs.append({**whole, "action": part.get("action", "none")})
    problems = {name: problem for name, (_whole, problem) in wholes.items() if problem}
    verdict = verdict_on(runs, problems, row["vmid"])
    judged: Row = {
        "reason": verdict.reason.value,
        "message": verdict.message,
        "details": list(verdict.details),
        "refused": verdict.is_refusal,
        "ready": verdict.reason is Reason.LAUNCHED,
    }
    return with_advice({**row, **judged}, verdict.advice)
