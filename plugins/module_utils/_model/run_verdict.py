# SPDX-License-Identifier: GPL-3.0-or-later
"""What a container's runs mean for its row, and what to do about each. Node and controller both use this."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .advice import Part, Playbook, playbook
from .errors import PASSING_OBSTACLES, Problem, Reason
from .row_types import RunRow
from .runs import RESTARTED, STARTED, STOPPED, RunState
from .text import listing


class RunsVerdict(NamedTuple):
    """The reason code of a container whose cards were not verified, as only its runs were asked for."""

    reason: Reason
    message: str
    advice: Sequence[Part] = ()
    details: Sequence[str] = ()
    is_refusal: bool = False


def verdict_on(runs: Sequence[RunRow], problems: Mapping[str, Problem], vmid: int | None) -> RunsVerdict:
    """Return the most urgent news among the runs. `problems` has those of the orders that failed, by run."""
    lasting = {name: problem for name, problem in problems.items() if problem["reason"] not in PASSING_OBSTACLES}
    given_up = [run for run in runs if run["gave_up"]]
    if problems:
        name, problem = next(iter((lasting or problems).items()))
        message = f"{name}: {problem['message']}"
        return RunsVerdict(Reason(problem["reason"]), message, problem["advice"], problem["details"], is_refusal=True)
    if given_up:
        run = given_up[0]
        details = [*run["hints"], *run["error"]]
        return RunsVerdict(Reason.GAVE_UP, f"{_sentence(run)}, and {why_given_up(run)}", advice_on(run, vmid), details)
    return _good_news(runs, vmid)


def _good_news(runs: Sequence[RunRow], vmid: int | None) -> RunsVerdict:
    if started := [run for run in runs if run.get("action") in (STARTED, RESTARTED)]:
        return RunsVerdict(
            Reason.LAUNCHED, listing(f"{run['name']} runs as attempt {run['attempt']}" for run in started)
        )
    if down := [run for run in runs if run["retry_due"]]:
        return RunsVerdict(Reason.RETRY_DUE, listing(map(_sentence, down)), advice_on(down[0], vmid))
    if running := [run for run in runs if RunState(run["state"]) in (RunState.RUNNING, RunState.PAUSED)]:
        return RunsVerdict(Reason.RUNNING, listing(map(_sentence, running)))
    if not runs:
        return RunsVerdict(Reason.NO_RUN, "no run was launched here")
    has_finished = runs[0]["state"] == RunState.FINISHED.value
    return RunsVerdict(Reason.FINISHED if has_finished else Reason.NO_RUN, _sentence(runs[0]))


def _sentence(run: RunRow) -> str:
    return f"{run['name']}: {run['why']}"


def why_given_up(run: RunRow) -> str:
    return "its retry has been blocked for an hour" if run["retries_left"] else "it has no retry left"


def advice_on(run: RunRow, vmid: int | None) -> list[Part]:
    """Return the command that the run's owner is most likely to want."""

    def command(state: str | None = None) -> Playbook:
        # The parts of a run on several machines are found only if every container is asked.
        place = "all" if run.get("together") else vmid
        return playbook("gpu_runs.yml", vmid=place, gpu_run=run["name"], gpu_run_state=state)

    if run["gave_up"]:
        advice: list[Part] = [
            "start it again with ",
            command(RESTARTED),
            " ; or stop it for good with ",
            command(STOPPED),
        ]
        if any(map(_COMPILE_CACHE.search, run["error"])):
            purge = playbook("prelaunch.yml", vmid=vmid, gpu_reset_purge="always")
            advice = ["its error names a compile cache, so first purge that with ", purge, " ; then ", *advice]
        return advice
    if run["state"] == RunState.ENDED.value:
        return ["start it again with ", command(STARTED)]
    return ["see it with ", command()]


_COMPILE_CACHE = re.compile(r"torchinductor_|\.triton/cache|triton_cache|torch_compile_cache|torch_extensions")
