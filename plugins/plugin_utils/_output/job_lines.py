# SPDX-License-Identifier: GPL-3.0-or-later
"""A row's jobs, and what a reset does about them, in words."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ...module_utils._model.row_types import EndRow, JobRow, Pids, Row, StackRow, StopRow
from ...module_utils._model.text import ranges, shortened, spoken

_COMMAND_WIDTH = 60
_LABEL_WIDTH = 40
_MOST_STACKS = 8
_NEEDS_NO_ATTENTION = 5  # the first rank in `worth_showing` whose jobs may be left out


def headline(job: JobRow) -> str:
    cards = f"GPU {ranges(job['gpus'])}" if job["gpus"] else ""
    facts = (command(job), job["user"], spoken(job["age_seconds"]), cards, f"{job['used_mib']:,} MiB", state(job))
    return "  ".join(filter(None, facts))


def lines(job: JobRow) -> list[str]:
    """Return all lines about a job: its headline, its stacks, the reason for its state, and where to find it."""
    first_process = job["pids"][0]
    ancestors = {"launcher": job["launcher"], "manager": job["manager"]}
    above = [
        f"{role} {process['name']}"
        for role, process in ancestors.items()
        if process and process["container_pid"] not in (1, first_process["container_pid"])
    ]
    known = {"run": job.get("run"), "unit": job["unit"], "notebook": job.get("notebook"), "log": job["log"]}
    places = [_pids(first_process), *above, *(f"{label} {value}" for label, value in known.items() if value)]
    return [headline(job), *stacks(job), *nccl_says(job.get("missing_ranks", ())), job["why"] or "", "; ".join(places)]


def state(job: JobRow) -> str:
    """Return the job's state in words, with capitals for what needs attention."""
    stuck = job["state"] in ("stalled", "hung")
    words = f"{job['state']} for {spoken(job['quiet_seconds'] or 0)}" if stuck else str(job["state"] or "")
    if not job["live"]:
        words = str(job["kind"])
    elif job["state"] != "hung":
        words += _idleness(job)
    if job.get("abandoned"):
        words += ", abandoned"
    if job.get("ended"):
        return _as_ended(job, words)
    if job.get("ended", False) is None:
        return "the record does not say whether it was ended"
    if stuck:
        words = words.replace(str(job["state"]), str(job["state"]).upper())
    return f"KEPT, {words}" if job.get("kept") else words


def _as_ended(job: JobRow, words: str) -> str:
    if words in ("", "unknown"):
        return "ended"
    return f"ended; it was {words}" if job["live"] else f"{words}, ended"


def _idleness(job: JobRow) -> str:
    words = f", cards unused for {spoken(job['unused_seconds'] or 0)}" if job.get("unused_seconds") else ""
    if job.get("idles") and job["card_idle_seconds"] != job["unused_seconds"]:
        words += f", no work sent to its cards for {spoken(job['card_idle_seconds'] or 0)}"
    return words


def worth_showing(row: Row, most: int) -> list[JobRow]:
    """Return all jobs that need attention, the worst first, and then as many of the others as there is room for."""
    doomed = {(process["node_pid"], process["container_pid"]) for process in row.get("ends", ())}

    def rank(job: JobRow) -> int:
        is_doomed = any((process["node_pid"], process["container_pid"]) in doomed for process in job["pids"])
        signs = (
            job["state"] == "hung",
            job.get("ended") or is_doomed,
            job["state"] == "stalled",
            not job["live"],
            job.get("idles"),
            job.get("unused_seconds"),
        )
        return next((position for position, holds in enumerate(signs) if holds), len(signs))

    ranked = sorted(((rank(job), job) for job in row.get("jobs", ())), key=lambda pair: pair[0])
    return [job for position, (its_rank, job) in enumerate(ranked) if position < most or its_rank < _NEEDS_NO_ATTENTION]


def stacks(job: JobRow) -> list[str]:
    """Return a line for each of the job's stacks that is worth showing."""
    return stack_lines([(stack_label(stack), stack["where"]) for stack in telling_stacks(job)])


def telling_stacks(job: JobRow) -> list[StackRow]:
    """Return the stacks of the main threads, and of the other threads that are in the user's own code."""
    return [stack for stack in job["stacks"] if stack["own_code"] or (stack["main"] and stack["holder"])]


def has_ranks(stack: StackRow) -> bool:
    return bool(stack["ranks"]) and stack["holder"]


def stack_label(stack: StackRow) -> str:
    who = _numbered("rank", stack["ranks"]) if has_ranks(stack) else _numbered("pid", stack["pids"])
    return shortened(who if stack["main"] else f"{who}, {stack['thread']}", _LABEL_WIDTH)


def stack_lines(entries: Sequence[tuple[str, str]]) -> list[str]:
    """Align the entries in two columns. Each entry is a label and a place in the code."""
    shown = entries[:_MOST_STACKS]
    width = max((len(label) for label, _place in shown), default=0)
    lines = [f"{label:<{width}}  {where}" for label, where in shown]
    if len(entries) > len(shown):
        lines.append(f"and {len(entries) - len(shown)} more stacks, in the report")
    return lines


def nccl_says(missing_ranks: Sequence[int]) -> list[str]:
    return [f"NCCL says that its collective waits for {_numbered('rank', missing_ranks)}"] if missing_ranks else []


def _numbered(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}s {ranges(numbers)}" if len(numbers) > 1 else f"{noun} {ranges(numbers)}"


def command(job: JobRow) -> str:
    """Return the job's command in short, without the folders of its interpreter and its script."""
    words = job["command"].split(" ")
    bare = [word.rpartition("/")[2] if word.startswith("/") else word for word in words[:3]]
    text = re.sub(r"^python[\d.]* (?:-m torch\.distributed\.run|torchrun)\b", "torchrun", " ".join([*bare, *words[3:]]))
    return shortened(text, _COMMAND_WIDTH)


def ends(processes: Iterable[EndRow]) -> list[str]:
    """Return the processes that a reset would end, with one line for each condition under which it would."""
    groups: dict[str, dict[str, list[str]]] = {}
    for process in processes:
        pid = process["node_pid"] or process["container_pid"]
        groups.setdefault(process["condition"], {}).setdefault(process["name"], []).append(str(pid))
    return [
        ", ".join(
            [*(f"{name} (pid {', '.join(pids)})" for name, pids in pids_by_name.items()), *filter(None, [condition])]
        )
        for condition, pids_by_name in groups.items()
    ]


def starts(stops: Iterable[StopRow]) -> list[str]:
    """Return the command that starts each stopped program again."""
    return [f"{stop['program']} again: {stop['start_again']}" for stop in stops if stop["stopped"]]


def _pids(pids: Pids) -> str:
    inner = pids["container_pid"]
    outer = pids["node_pid"]
    if inner and outer:
        return f"pid {inner} in the container, {outer} on the node"
    return f"pid {outer} on the node" if outer else f"pid {inner}"
