# SPDX-License-Identifier: GPL-3.0-or-later
"""Joining the parts of a run on several machines into one run, and judging that. A plain run has one part."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...module_utils._model.row_types import RunRow
from ...module_utils._model.runs import DOWN, PLAINLY_RUNNING, RunFacts, RunState, Standing


@dataclass
class RunPart:
    """A run's share in one container, as the latest module there has shown it."""

    call: str  # the id of the call that serves the container
    key: str  # the container's key in that call
    host: str
    place: str  # NODE/VMID
    row: RunRow
    facts: RunFacts
    is_busy: bool = False  # somebody is resetting the container, or acting on its runs

    @property
    def state(self) -> RunState:
        return RunState(self.row["state"])

    @property
    def run_id(self) -> str:
        """Return a text that is equal for the parts of one run, and for no other parts."""
        together = self.row.get("together")
        return together["id"] if together else f"{self.host}/{self.key}/{self.row['name']}"


def grouped(parts: Iterable[RunPart]) -> dict[str, list[RunPart]]:
    """Return the parts by run, in the order of their ranks. Two hosts may have asked for the same container."""
    runs: dict[str, dict[int, RunPart]] = {}
    for part in parts:
        together = part.row.get("together")
        runs.setdefault(part.run_id, {}).setdefault(together["rank"] if together else 0, part)
    return {run_id: [ranks[rank] for rank in sorted(ranks)] for run_id, ranks in runs.items()}


def missing(parts: Sequence[RunPart]) -> list[str]:
    """Return the places of the run's parts that have not been seen."""
    together = parts[0].row.get("together")
    if not together:
        return []
    seen = {part.row["together"]["rank"] for part in parts}
    return [place for rank, place in enumerate(together["parts"]) if rank not in seen]


def behind(parts: Sequence[RunPart]) -> list[RunPart]:
    """Return the parts that a pass has not yet started, if it has started the others and they still run."""
    newest = max(part.row["attempt"] for part in parts)
    are_running = all(part.state is RunState.RUNNING for part in parts if part.row["attempt"] == newest)
    return [part for part in parts if part.row["attempt"] < newest] if are_running else []


def whole_of(parts: Sequence[RunPart]) -> RunRow:
    """Return how the run stands as a whole. The other keys come from the part that is the cause of its state."""
    if not parts[0].row.get("together"):
        return parts[0].row
    state, cause = _joint_state(parts)
    wanted = any(part.row["wanted"] for part in parts)
    is_down = wanted and state in DOWN
    # The retry of parts that are behind has been paid for by those that have started.
    lagging = behind(parts)
    retries_left = max(map(_retries_left, lagging)) if lagging else min(map(_retries_left, parts))
    has_waited_in_vain = any(part.row["gave_up"] and part.row["retries_left"] for part in parts)
    gave_up = is_down and (not retries_left or has_waited_in_vain)
    why = f"in {cause.place}, {cause.row['why']}" if state is not RunState.RUNNING else PLAINLY_RUNNING
    standing = Standing(state, why, retries_left, gave_up, is_down and not gave_up)
    return {**cause.row, **standing.row(), "wanted": wanted, "attempt": max(part.row["attempt"] for part in parts)}


def _retries_left(part: RunPart) -> int:
    return part.row["retries_left"]


def _likeliest_cause_first(part: RunPart) -> tuple[bool, float, bool]:
    """Prefer a part that blames no peer, then the part that ended earliest, then a part that waits for itself."""
    return part.facts.blames_a_peer, part.facts.ended_at or float("inf"), not part.facts.is_stalled


def _joint_state(parts: Sequence[RunPart]) -> tuple[RunState, RunPart]:
    """Return the run's state, and the part that is its cause."""
    by_state: dict[RunState, list[RunPart]] = {}
    for part in sorted(parts, key=_likeliest_cause_first):
        by_state.setdefault(part.state, []).append(part)
    lagging = behind(parts)
    if lagging and lagging[0].state in DOWN:
        return RunState.STUCK, lagging[0]
    if working := [part for part in parts if part.facts.works]:
        return RunState.RUNNING, working[0]
    # A stop or a reboot on one machine looks like a crash on the others, and a pause like a hang.
    for state in (RunState.ENDED, RunState.INTERRUPTED, RunState.PAUSED, RunState.CRASHED, RunState.RUNNING):
        if state in by_state:
            return state, by_state[state][0]
    if RunState.STUCK in by_state:
        return RunState.STUCK, by_state[RunState.STUCK][0]
    return RunState.FINISHED, parts[0]
