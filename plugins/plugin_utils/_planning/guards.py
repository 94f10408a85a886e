# SPDX-License-Identifier: GPL-3.0-or-later
"""The guards of a run over many containers: the count of live jobs, the batches and the breaker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._core import text
from ...module_utils._core.errors import Reason, Refusal
from .._input.request import ALL
from .calls import Call, ambiguous
from .progress import ENDING
from .rows import Row, problem_of
from .run import Part

# Somebody's work is in the way, which says nothing against going on.
_HARMLESS = {reason.value for reason in (Reason.BUSY, Reason.CLAIMED, Reason.FOREIGN_HOLDER, Reason.IN_PROGRESS)}
_SETS = ("asked", "seen", "live", "hung", "named")
_PLAUSIBLY_HUNG = 3
_COMMON_CAUSE = "so many hung jobs may have one cause, such as storage that is away"


def needs_count(calls: Sequence[Call], *, sliced: bool = False) -> bool:
    """Whether live jobs could be ended in more than one container, or a name could mean more than one."""
    asked = {(call.host, word): call for call in calls if not call.ruled_out for word in call.vmids}
    ending = [word for (_, word), call in asked.items() if call.settings["live_jobs"] in ENDING]
    names = Counter(word for _, word in asked if not word.isdigit() and word != ALL)
    return len(ending) > (not sliced) or ALL in ending or any(hosts > 1 for hosts in names.values())


@dataclass
class Count:
    """It only grows, so that the batches of a play agree on it. Containers are written HOST/VMID."""

    run: str
    asked: set[str] = field(default_factory=set)
    seen: set[str] = field(default_factory=set)
    live: set[str] = field(default_factory=set)
    hung: set[str] = field(default_factory=set)  # under end_hung, which needs no confirmation
    named: set[str] = field(default_factory=set)  # NAME HOST/VMID

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None, run: str) -> Count:
        """Empty if it is that of another run."""
        return cls(run, *(set(stored[key]) for key in _SETS)) if stored and stored["run"] == run else cls(run)

    def dump(self) -> dict[str, Any]:
        return {"run": self.run, **{key: sorted(getattr(self, key)) for key in _SETS}}

    def merge(self, other: Count) -> None:
        for key in _SETS:
            getattr(self, key).update(getattr(other, key))

    def covers(self, call: Call) -> bool:
        return all(f"{call.host}/{word}" in self.asked for word in call.vmids)

    def add(self, call: Call, survey: dict[str, Row]) -> None:
        self.asked.update(f"{call.host}/{word}" for word in call.vmids)
        for key, row in survey.items():
            if row["_handover"]["ends_live_job"]:
                self.live.add(f"{call.host}/{key}")
            if row["_handover"]["ends_hung_job"]:
                self.hung.add(f"{call.host}/{key}")
            if row["gpus"]:
                self.seen.add(f"{call.host}/{key}")
            if row["_handover"]["is_here"] and row["name"].lower() in call.owners:
                self.named.add(f"{row['name'].lower()} {call.host}/{key}")

    def refusal(self, confirm: int | None, max_fail_percent: float, *, sliced: bool = False) -> Refusal | None:
        """A slice cannot know of the others, so there even one live job needs the confirmation."""
        places: dict[str, list[str]] = {}
        for name, place in map(str.split, sorted(self.named)):
            places.setdefault(name, []).append(place)
        for name, found in places.items():
            if found[1:]:
                return ambiguous(name, found)
        if len(self.hung) > _PLAUSIBLY_HUNG and len(self.hung) * 100 > max_fail_percent * len(self.seen):
            return Refusal(
                Reason.BUSY,
                f"the breaker stopped the run: {len(self.hung)} of {len(self.seen)} containers have a hung job "
                f"({text.listing(sorted(self.hung), 50)}), and {_COMMON_CAUSE}; nothing was touched",
                "see where they hang with gpu_status.yml; to end them all, add -e gpu_reset_max_fail_percent=100",
            )
        number = len(self.live)
        if number <= (not sliced) or confirm == number:
            return None
        wrong = "" if confirm is None else f", but gpu_reset_confirm is {confirm}"
        return Refusal(
            Reason.BUSY,
            f"this would end live jobs in {text.counted(number, 'container')} ({text.listing(sorted(self.live), 50)})"
            f"{' of this slice' * sliced}{wrong}; "
            "nothing was touched",
            f"add -e gpu_reset_confirm={number} to end them all, or choose with --limit or -e vmid=ID",
        )


def counted(part: Part, live: Iterable[str], refusal: Refusal | None) -> Part:
    """Allow ending live jobs in just the containers in which the count found one."""
    found, calls = set(live), []
    for call in part.calls:
        survey = call.survey or {}
        call = replace(call, confirmed=[key for key in survey if f"{call.host}/{key}" in found], rows=dict(call.rows))
        for key in call.confirmed or () if refusal else ():
            busy = call.blank_row(key, Refusal(Reason.BUSY, "its live job was left alone"))
            call.rows[key] = {**busy, **{each: survey[key][each] for each in ("name", "gpus", "holders", "jobs")}}
        calls.append(call)
    return Part(replace(part.run, error=problem_of(refusal) if refusal else None), calls)


def batch_sizes(canary: int | str, batch: int | str) -> list[int | str]:
    """For `serial`, which repeats its last number."""
    return [canary, batch] if canary else [batch]


def tally(rows: Iterable[Row]) -> tuple[int, int, int]:
    """How many containers were tried, how many of those failed, and in how many others a hung job was ended."""
    tried = [row for row in rows if not (row["skippable"] or row.get("unreachable") or row.get("moved_to"))]
    fine = [row for row in tried if not row["refused"] or row["reason"] in _HARMLESS]
    return len(tried), len(tried) - len(fine), sum(row["_handover"]["ends_hung_job"] for row in fine)


def breaker(tried: int, failed: int, hung: int, max_fail_percent: float) -> str:
    """Why the rollout must stop; nothing if it may go on. One hung job is what the run is there for."""
    if failed * 100 > max_fail_percent * tried:
        return f"{failed} of the first {tried} containers failed, which is over {max_fail_percent:g}%"
    if hung > 1 and hung * 100 > max_fail_percent * tried:
        return f"{hung} of the first {tried} containers had a hung job, and {_COMMON_CAUSE}"
    return ""
