# SPDX-License-Identifier: GPL-3.0-or-later
"""Turning the states of the runs into orders for the module gpu_run, round by round. Nothing here touches a node.

A task is what is to become of one run. In each round, every task takes one step on all of the run's parts.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._model.advice import Advice, extra_vars, limit_to, playbook
from ...module_utils._model.errors import Problem, Reason, Refusal, bad_input, problem_of
from ...module_utils._model.row_types import RunRow
from ...module_utils._model.runs import (
    ABSENT,
    ALL_STEPS,
    CHECK,
    END,
    FOLLOW,
    NOTE,
    OVER,
    RESTARTED,
    RETRY,
    START,
    STARTED,
    UNDO,
    Order,
    RunState,
    Standing,
)
from ...module_utils._model.text import listing
from ...module_utils._runs.standing import news
from . import guards
from .invocation import Invocation
from .parts import RunPart, behind, missing, whole_of

# A task's stage is one of the steps of an order, or one of these three.
_WAITING = "waiting"  # for its turn behind the canary
_ALL_AT_ONCE = "whole"  # all steps in one order, for a run that has one part
_DONE = "done"
_NEXT_STAGE = {_ALL_AT_ONCE: NOTE, CHECK: END, END: START, START: FOLLOW, FOLLOW: NOTE, UNDO: NOTE, NOTE: _DONE}
_FIRST_FOLLOW_SECONDS = 10
_MOST_GUARDED_ROUNDS = 30  # each round is one more include, and Ansible's depth is limited


@dataclass
class Task:
    """What is to become of one run, and how far that has got."""

    run_id: str
    wish: str
    stage: str
    whole: RunRow  # how the run stood when the task was made
    ranks: list[int] = field(default_factory=list)  # the positions of the parts on which it acts
    attempts: list[int] = field(default_factory=list)  # of each part, as they were seen
    created: list[float] = field(default_factory=list)
    next_attempt: int = 0
    retries: int | None = None
    is_guarded: bool = False  # it ends live processes by our own judgement
    has_acted: bool = False
    has_started: bool = False
    obstacle: Problem | None = None
    follow_seconds: float = _FIRST_FOLLOW_SECONDS


def for_watchdog(runs: Mapping[str, Sequence[RunPart]], refusal: Problem | None) -> list[Task]:
    """Return a task for each watched run. If the whole pass has a `refusal`, dead runs are only reported."""
    return [_retry_task(run_id, parts, refusal) for run_id, parts in runs.items() if _is_watched(parts, refusal)]


def _is_watched(parts: Sequence[RunPart], refusal: Problem | None) -> bool:
    whole = whole_of(parts)
    if not whole["wanted"] or any(part.is_busy for part in parts):
        return False
    # In a refused pass, a live run was judged without the limits that the refused variables may have set.
    if refusal and _is_live(parts):
        return False
    # What one part has finished says nothing of those that are not in sight.
    return not (missing(parts) and whole["state"] == RunState.FINISHED.value)


def _is_live(parts: Sequence[RunPart]) -> bool:
    return any(part.facts.has_live_work for part in parts)


def _retry_task(run_id: str, parts: Sequence[RunPart], refusal: Problem | None) -> Task:
    task = _new_task(run_id, RETRY, parts, behind(parts) or parts)
    task.obstacle = refusal or _incomplete(parts) or _paused_part(parts)
    if task.obstacle or not task.whole["retry_due"]:
        task.stage = NOTE
    elif _is_live(parts) and task.whole["state"] == RunState.STUCK.value and not behind(parts):
        task.stage = _WAITING
        task.is_guarded = True
    return task


def for_a_wish(runs: Mapping[str, Sequence[RunPart]], name: str, wish: str, retries: int | None) -> list[Task]:
    """Return the task for the one run of that name, if anything is wished. Refuse a name that is not unique."""
    run_id = the_run_named(runs, name)
    parts = runs[run_id]
    if not wish and retries is None:
        return []
    if (problem := _incomplete(parts)) and wish != ABSENT:
        raise Refusal(Reason.CANNOT_VERIFY, f"{name}: {problem['message']}, so nothing was done", problem["advice"])
    if wish == STARTED and len(parts) > 1:
        is_alive = RunState(whole_of(parts)["state"]) in (RunState.RUNNING, RunState.PAUSED, RunState.STUCK)
        wish = "" if is_alive else RESTARTED
    task = _new_task(run_id, wish, parts, parts)
    task.retries = retries
    if wish != RESTARTED:  # only a restart needs its parts to keep in step
        task.stage = _ALL_AT_ONCE
    return [task]


def for_a_launch(runs: Mapping[str, Sequence[RunPart]]) -> list[Task]:
    """Return the task that starts the prepared parts of a run, or that forgets them all if a part is not ready."""
    tasks = []
    for run_id, parts in runs.items():
        task = _new_task(run_id, ABSENT if missing(parts) else STARTED, parts, parts)
        task.stage = _ALL_AT_ONCE if missing(parts) else START
        tasks.append(task)
    return tasks


def hold_back_if_many(
    tasks: Sequence[Task], runs: Mapping[str, Sequence[RunPart]], invocation: Invocation
) -> Problem | None:
    """Decline to end any stuck run if there are implausibly many, and then return the breaker's refusal."""
    stuck = [task for task in tasks if task.is_guarded]
    places = [f"{task.whole['name']} in {runs[task.run_id][0].place}" for task in stuck]
    refusal = guards.too_many_hung(invocation, places, len(stuck), len(tasks))
    if refusal is None:
        return None
    decline(stuck, problem_of(refusal))
    return problem_of(refusal)


def the_run_named(runs: Mapping[str, Sequence[RunPart]], name: str) -> str:
    """Return the id of the run that has this name. Refuse if there is no such run, or more than one."""
    matches = [run_id for run_id, parts in runs.items() if parts[0].row["name"] == name]
    if len(matches) == 1:
        return matches[0]
    shown = [runs[run_id][0] for run_id in matches or runs]
    names = listing((f"{part.row['name']} in {part.place}" for part in shown), 50)
    if matches:
        vmid = shown[0].key
        advice: Advice = ["choose one, as with ", extra_vars(vmid=vmid), " or with ", limit_to()]
        raise bad_input(f"there are {len(matches)} runs named {name}: {names}", advice)
    known = f"the runs are: {names}" if runs else "there is no run at all"
    raise bad_input(f"there is no run named {name}; {known}", ["list them with ", playbook("gpu_runs.yml")])


def _new_task(run_id: str, wish: str, parts: Sequence[RunPart], acting: Sequence[RunPart]) -> Task:
    """Return a task at its first stage. `acting` has the parts that will get orders."""
    whole = whole_of(parts)
    return Task(
        run_id,
        wish,
        stage=_first_stage(whole),
        whole=whole,
        ranks=[rank for rank, part in enumerate(parts) if any(part is other for other in acting)],
        attempts=[part.row["attempt"] for part in parts],
        created=[part.facts.created for part in parts],
        next_attempt=max(part.row["attempt"] for part in acting) + 1 if acting is parts else whole["attempt"],
    )


def _incomplete(parts: Sequence[RunPart]) -> Problem | None:
    """Return an obstacle if a part of the run was not reached."""
    if not (places := missing(parts)):
        return None
    forget = playbook("gpu_runs.yml", vmid="all", gpu_run=parts[0].row["name"], gpu_run_state=ABSENT)
    advice: Advice = [
        "ask for all its parts, with vmid=all and every node of the run in the play; "
        "if that part is gone for good, forget the run with ",
        forget,
    ]
    return problem_of(Refusal(Reason.CANNOT_VERIFY, f"its part in {listing(places)} was not reached", advice))


def _paused_part(parts: Sequence[RunPart]) -> Problem | None:
    """Return an obstacle if a part of the run is paused, because a retry never ends a paused part."""
    paused = [part for part in parts if part.state is RunState.PAUSED]
    if not paused:
        return None
    message = f"its part in {paused[0].place} is paused, as {paused[0].row['why']}"
    return problem_of(Refusal(Reason.BUSY, message, "a later pass tries again"))


def advance(task: Task, parts: Sequence[RunPart], *, check_mode: bool) -> None:
    """Move the task to its next stage, by what its parts have answered to the last round."""
    if task.stage in (_WAITING, _DONE):
        return
    acting = [parts[rank] for rank in task.ranks if rank < len(parts)]
    failed = next((part for part in acting if part.facts.problem), None)
    task.has_acted |= any(part.row.get("action", "none") != "none" for part in acting)
    task.has_started |= any(part.row["attempt"] == task.next_attempt for part in acting)
    if failed and task.stage not in (NOTE, UNDO):
        task.obstacle = _problem_with_place(failed)
    # At the start, a part that another pass has started is as good as a part that we have started.
    is_superseded = task.stage != START and any(part.facts.superseded for part in acting)
    task.stage = _DONE if check_mode or is_superseded else _next_stage(task, acting, failed)


def _problem_with_place(part: RunPart) -> Problem | None:
    """Return the part's problem. For a run on several machines, the message says where the part is."""
    problem = part.facts.problem
    if problem and part.row.get("together"):
        return {**problem, "message": f"in {part.place}, {problem['message']}"}
    return problem


def _next_stage(task: Task, acting: Sequence[RunPart], failed: RunPart | None) -> str:
    if failed and task.stage in (START, FOLLOW) and not failed.facts.is_loading:
        return UNDO
    if failed and task.stage != NOTE:
        return NOTE
    if task.stage == FOLLOW and any(part.facts.is_loading for part in acting):
        task.follow_seconds *= 2  # a part that dies is soon noticed, and a long wait takes few rounds
        return FOLLOW
    return _NEXT_STAGE[task.stage]


def release_guarded(
    tasks: Sequence[Task], runs: Mapping[str, Sequence[RunPart]], settings: Mapping[str, Any], round_number: int
) -> None:
    """Let the next batch of nodes end their stuck runs, once the batch before is over and has done no harm."""
    guarded = [task for task in tasks if task.is_guarded]
    waiting = [task for task in guarded if task.stage == _WAITING]
    tried = [task for task in guarded if task.stage != _WAITING]
    if not waiting or not {NOTE, _DONE}.issuperset(task.stage for task in tried):
        return
    if obstacle := _reason_to_stop(tried, settings["max_fail_percent"], round_number):
        decline(waiting, obstacle)
        return
    hosts = {task.run_id: runs[task.run_id][0].host for task in guarded}
    is_canary = not tried and settings["canary"]
    _release(waiting, hosts, settings["canary"] if is_canary else settings["batch"])


def _release(waiting: Sequence[Task], hosts: Mapping[str, str], size: int | str) -> None:
    """Start the tasks on the next `size` nodes. `hosts` has the node of each guarded run."""
    batch = _first_hosts([hosts[task.run_id] for task in waiting], size, len(set(hosts.values())))
    for task in waiting:
        if hosts[task.run_id] in batch:
            task.stage = _first_stage(task.whole)


def _first_hosts(hosts: Sequence[str], size: int | str, total: int) -> list[str]:
    """Return as many of the hosts as `size` says, which is a number or a share of the `total`, such as 25%."""
    number = max(1, int(size.removesuffix("%")) * total // 100) if isinstance(size, str) else size
    return list(dict.fromkeys(hosts))[:number]


def _first_stage(whole: RunRow) -> str:
    return CHECK if whole.get("together") else _ALL_AT_ONCE


def _reason_to_stop(tried: Sequence[Task], max_fail_percent: float, round_number: int) -> Problem | None:
    """Return why no further batch may start: too many retries have failed, or the pass has too many rounds."""
    harmed = [
        task for task in tried if task.has_acted and task.obstacle and task.obstacle["reason"] not in guards.HARMLESS
    ]
    if len(harmed) * 100 > max_fail_percent * len(tried):
        why = (
            f"{len(harmed)} of the first {len(tried)} stuck runs did not come back, which is over {max_fail_percent:g}%"
        )
        return problem_of(
            Refusal(Reason.BUSY, f"the breaker has stopped this pass: {why}", "the next pass tries again")
        )
    if round_number > _MOST_GUARDED_ROUNDS:
        return problem_of(Refusal(Reason.BUSY, "its turn has not come in this pass", "raise gpu_reset_batch"))
    return None


def decline(tasks: Iterable[Task], obstacle: Problem) -> None:
    """Keep the tasks from acting. Each will only tell of the obstacle."""
    for task in tasks:
        task.stage = NOTE
        task.obstacle = obstacle


def orders_for(task: Task, parts: Sequence[RunPart], *, check_mode: bool) -> list[tuple[RunPart, Order]]:
    """Return what each part is to do in this round. A task that has nothing to tell is then done."""
    if task.stage == NOTE:
        orders = [] if check_mode or task.wish != RETRY else _note_orders(task, parts)
        task.stage = NOTE if orders else _DONE
        return orders
    if task.stage in (_WAITING, _DONE):
        return []
    return [(parts[rank], _step_order(task, parts[rank], rank)) for rank in task.ranks]


def _step_order(task: Task, part: RunPart, rank: int) -> Order:
    """Return the order with which one part takes the step that the task is at."""
    return Order(
        part.row["name"],
        task.wish,
        steps=ALL_STEPS if task.stage == _ALL_AT_ONCE else [task.stage],
        attempt=task.next_attempt if task.stage in (FOLLOW, UNDO) else task.attempts[rank],
        created=task.created[rank],
        next_attempt=task.next_attempt,
        retries=task.retries,
        whole=task.whole if task.whole.get("together") else None,
        follow_seconds=task.follow_seconds if task.stage == FOLLOW else None,
        tells=rank == 0,
    )


def _note_orders(task: Task, parts: Sequence[RunPart]) -> list[tuple[RunPart, Order]]:
    """Return the orders by which each part records how the run stands, and one part sends the event if it is news."""
    whole = whole_of(parts)
    standing = Standing.of(whole)
    newest = [part for part in parts if part.row["attempt"] == whole["attempt"]]
    told = next((part.facts.told for part in newest if part.facts.told), "")
    is_blocked = bool(task.obstacle) and not task.has_started
    kind = news(standing, told=told, is_a_retry=newest[0].facts.is_a_retry, is_blocked=is_blocked)
    is_still_wanted = standing.state in OVER and whole["wanted"]
    if not (kind or is_still_wanted):
        return []
    return [
        (
            part,
            Order(
                part.row["name"],
                steps=[NOTE],
                attempt=part.row["attempt"],
                created=part.facts.created,
                whole=whole,
                kind=kind,
                tells=part is newest[0],
                obstacle=task.obstacle,
            ),
        )
        for part in parts
    ]
