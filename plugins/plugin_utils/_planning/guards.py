# SPDX-License-Identifier: GPL-3.0-or-later
"""The guards of an invocation over many containers: the count of live jobs, and the breaker between batches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...module_utils._model.advice import Advice, Part, extra_vars, limit_to, playbook
from ...module_utils._model.errors import Reason, Refusal, bad_input, problem_of
from ...module_utils._model.row_types import Row
from ...module_utils._model.seam import Handover
from ...module_utils._model.text import counted, listing
from .._input.request import ALL
from .calls import LOCAL, Call, ambiguous
from .invocation import Invocation

_ENDING = ("end", "end_hung", "end_idle")  # the values of live_jobs that are counted
# These reasons mean that somebody's work is in the way. They do not suggest that we have done harm.
HARMLESS = {reason.value for reason in (Reason.BUSY, Reason.CLAIMED, Reason.FOREIGN_HOLDER, Reason.IN_PROGRESS)}
_PLAUSIBLY_HUNG = 3
_COMMON_CAUSE = "so many hung jobs may have one cause, such as storage that is away"


def needs_count(invocation: Invocation, calls: Sequence[Call]) -> bool:
    """Tell whether live jobs could be ended in more than one container, or a name could mean more than one."""
    if invocation.launches_together:  # the parts of the run make their offers during the count
        return True
    asked = {(call.host, word): call for call in calls if not call.ruled_out for word in call.vmids}
    ending = [word for (_host, word), call in asked.items() if call.settings["live_jobs"] in _ENDING]
    names = Counter(word for _host, word in asked if _is_a_name(word))
    others_plan_for_themselves = invocation.sliced or (invocation.has_other_hosts and not invocation.playbook)
    if others_plan_for_themselves:
        return bool(ending or names)
    return len(ending) > 1 or ALL in ending or max(names.values(), default=0) > 1


def _is_a_name(word: str) -> bool:
    return not word.isdigit() and word not in (ALL, LOCAL)


def count(surveys: Iterable[Mapping[str, Any]], own_survey: Mapping[str, Any]) -> dict[str, Any]:
    """Return the containers in which a live job may be ended, as HOST/VMID, and the refusal if none may be.

    A survey is what the lookup `_survey` has returned for one host.
    """
    invocation = Invocation(**own_survey["invocation"])
    surveys = [survey for survey in surveys if _is_of_same_play_and_role(survey, invocation)]
    calls = [Call(**call) for survey in surveys for call in survey["calls"]]
    rows = {f"{call.host}/{key}": row for call in calls for key, row in call.rows.items()}
    live = _places_where(rows, lambda handover: handover.ends_live_job)
    hung = _places_where(rows, lambda handover: handover.ends_hung_job)
    idle = _places_where(rows, lambda handover: handover.ends_idle_job)
    containers_with_cards = sum(bool(row["gpus"]) for row in rows.values())
    refusal = (
        _ambiguity(calls, _at_risk(invocation, live, hung + idle))
        or too_many_hung(invocation, hung, _jobs_in([rows[place] for place in hung]), containers_with_cards)
        or _unconfirmed(invocation, live, _jobs_in([rows[place] for place in live]))
    )
    return {
        "invocation_ids": {survey["host"]: Invocation(**survey["invocation"]).id for survey in surveys},
        "confirmed": live + hung + idle,
        "error": refusal and problem_of(refusal),
    }


def _is_of_same_play_and_role(survey: Mapping[str, Any], invocation: Invocation) -> bool:
    return bool(survey["invocation"]["play"] == invocation.play and survey["invocation"]["name"] == invocation.name)


def _jobs_in(rows: Sequence[Row]) -> int:
    """Count these containers as one job each, except that all parts of a run on several machines are one job."""
    return len({Handover.of(row).ends_part_of or position for position, row in enumerate(rows)})


def _places_where(rows: Mapping[str, Row], holds: Callable[[Handover], bool]) -> list[str]:
    return sorted(place for place, row in rows.items() if holds(Handover.of(row)))


def _at_risk(invocation: Invocation, live: list[str], hung: list[str]) -> list[str]:
    """Return the containers in which no job may be ended if their id exists on several nodes."""
    if len(live) > 1 and invocation.settings["confirm"] == len(live):  # the caller means them all
        return []
    # A fleet's nightly reset is there to end hung jobs, wherever they are.
    return live if invocation.playbook == "reset_fleet" else live + hung


def breaker(rows: Iterable[Row], max_fail_percent: float) -> str:
    """Return why the rollout must stop, or "" if it may go on.

    The breaker counts the harm that we may have done and the hung jobs that we have ended, but not the containers that
    were in trouble before we came.
    """
    tried = [row for row in rows if not any(map(row.get, ("skippable", "unreachable", "unreached", "moved_to")))]
    harmed = sum(map(_may_be_harmed, tried))
    hung = _jobs_in([row for row in tried if Handover.of(row).ends_hung_job and not _may_be_harmed(row)])
    if harmed * 100 > max_fail_percent * len(tried):
        return (
            f"{harmed} of the first {len(tried)} containers failed after we acted, which is over {max_fail_percent:g}%"
        )
    if hung > 1 and hung * 100 > max_fail_percent * len(tried):  # a single hung job is what the reset is there for
        return f"{hung} of the first {len(tried)} containers had a hung job, and {_COMMON_CAUSE}"
    return ""


def _may_be_harmed(row: Row) -> bool:
    touched = row["action"] != "none" or (row["changed"] and not row["plan"]) or row.get("died")
    return bool(touched and row["refused"] and row["reason"] not in HARMLESS)


def _ambiguity(calls: Sequence[Call], at_risk: Sequence[str]) -> Refusal | None:
    """Return a refusal if several containers have a name that was asked for, or such an id with a job at risk."""
    # For each word that was asked for: the containers that match it, each with the hosts that would choose it.
    matches: dict[str, dict[str, str]] = {}
    for call in calls:
        for key, row in call.rows.items():
            words = {row["name"].lower(), key if call.asks_every_node else ""} & call.owners.keys()
            if call.on_host or not (Handover.of(row).is_here or call.inside):
                continue
            for word in words:
                matches.setdefault(word, {})[f"{call.host}/{key}"] = ",".join(call.owners[word])
    for word, places in matches.items():
        if len(places) > 1 and not word.isdigit():
            return ambiguous(word, sorted(places))
        if len(places) > 1 and places.keys() & at_risk:
            choices: list[Part] = []
            for place, hosts in sorted(places.items())[:50]:
                choices += [", " if choices else "choose one: ", limit_to(hosts), f" for {place}"]
            return bad_input(f"containers {listing(sorted(places), 50)} all have the id {word}", choices)
    return None


def too_many_hung(invocation: Invocation, places: Sequence[str], hung: int, seen: int) -> Refusal | None:
    """Return a refusal if so many of the `seen` containers or runs are hung that they may have one cause."""
    if hung <= _PLAUSIBLY_HUNG or hung * 100 <= invocation.settings["max_fail_percent"] * seen:
        return None
    what = "runs are stuck" if invocation.kind.watches else "containers have a hung job"
    advice: Advice = [
        "see where they hang with ",
        playbook("gpu_status.yml", vmid=ALL),
        "; to end them all, add ",
        extra_vars(gpu_reset_max_fail_percent=100),
    ]
    message = f"the breaker stopped the playbook: {hung} of {seen} {what} ({listing(places, 50)}), and {_COMMON_CAUSE}"
    return Refusal(Reason.BUSY, message, advice)


def _unconfirmed(invocation: Invocation, live: Sequence[str], number: int) -> Refusal | None:
    """Return a refusal if `number` live jobs would be ended and gpu_reset_confirm does not allow that.

    Usually one job needs no confirmation, and several need their exact number. A slice of AWX does not see the other
    slices, so even one job needs it. Where hosts come in turns, the total is not known yet, so the confirmation is a
    ceiling.
    """
    confirm = invocation.settings["confirm"]
    if invocation.in_turns:
        allowed = number <= (confirm or 0)
        scope = " so far"
    elif invocation.sliced:
        allowed = number in (0, confirm)
        scope = " of this slice"
    else:
        allowed = number in (0, 1, confirm)
        scope = ""
    if allowed:
        return None
    wrong = "" if confirm is None else f", but gpu_reset_confirm is {confirm}"
    return Refusal(
        Reason.BUSY,
        f"this would end live jobs in {counted(len(live), 'container')} ({listing(live, 50)}){scope}{wrong}",
        [
            "add ",
            extra_vars(gpu_reset_confirm=number),
            " to end them all, or choose with ",
            limit_to(),
            " or ",
            extra_vars(vmid="ID"),
        ],
    )
