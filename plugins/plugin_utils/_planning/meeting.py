# SPDX-License-Identifier: GPL-3.0-or-later
"""Before a launch on several machines: who the parts are, in which order, under which name, and where they meet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...module_utils._model.errors import Problem, Reason, Refusal, bad_input, problem_of
from ...module_utils._model.row_types import Row, Together
from ...module_utils._model.runs import REACH, Offer, Order
from ...module_utils._model.seam import Handover
from ...module_utils._model.text import listing
from ...module_utils._runs.naming import free_name
from .answers import answer_for
from .calls import Call
from .invocation import Invocation
from .rows import place_of


@dataclass
class Meeting:
    """What the parts have agreed on. Calls are keyed by their id, and containers by their key."""

    invocation_id: str = ""
    name: str = ""
    parts: dict[str, dict[str, Together]] = field(default_factory=dict)
    orders: dict[str, dict[str, list[dict[str, Any]]]] = field(default_factory=dict)  # to try the first part's address
    error: Problem | None = None


class _Candidate(NamedTuple):
    """A container that is to become a part."""

    call: str
    key: str
    row: Row


def convene(invocation: Invocation, calls: Mapping[str, Call], hosts: Sequence[str]) -> Meeting:
    """Make the parts of a run from the containers' offers. They are ranked by the order of `hosts`, then by id."""
    candidates = _in_order(calls, hosts)
    offers = [offer for candidate in candidates if (offer := Handover.of(candidate.row).offer)]
    if problem := _obstacle(candidates, offers):
        return Meeting(invocation.id, error=problem)
    taken = {name for offer in offers for name in offer["taken_names"]}
    meeting = Meeting(invocation.id, invocation.settings["run"] or free_name(offers[0]["name"], taken))
    places = [place_of(candidate.row) for candidate in candidates]
    first_offer = offers[0]
    for rank, candidate in enumerate(candidates):
        together = Together(
            id=first_offer["token"][:16],
            rank=rank,
            parts=places,
            address=first_offer["address"],
            port=first_offer["port"],
        )
        meeting.parts.setdefault(candidate.call, {})[candidate.key] = together
        meeting.orders.setdefault(candidate.call, {})[candidate.key] = [
            vars(Order(meeting.name, steps=[REACH], first_part=first_offer))
        ]
    return meeting


def _in_order(calls: Mapping[str, Call], hosts: Sequence[str]) -> list[_Candidate]:
    """Return the containers of all calls, in the order in which they get their ranks."""
    positions = {host: position for position, host in enumerate(hosts)}
    candidates = [
        _Candidate(call_id, key, row)
        for call_id, call in calls.items()
        for key, row in (call.rows or {word: call.unreached_row(word, "") for word in call.vmids}).items()
        if not row.get("skipped")
    ]
    candidates = _without_duplicates(candidates)
    candidates.sort(
        key=lambda candidate: (
            min(positions[host] for host in calls[candidate.call].owners_of(candidate.key)),
            candidate.row["vmid"] or 0,
        )
    )
    return candidates


def _without_duplicates(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Drop a row that says that a container has moved away, if the container's own node has answered too."""
    at_home = {
        (candidate.row.get("cluster"), candidate.row["vmid"])
        for candidate in candidates
        if not candidate.row.get("moved_to")
    }
    return [
        candidate
        for candidate in candidates
        if not (candidate.row.get("moved_to") and (candidate.row["cluster"], candidate.row["vmid"]) in at_home)
    ]


def _obstacle(candidates: Sequence[_Candidate], offers: Sequence[Offer]) -> Problem | None:
    """Return why these containers cannot be launched together, or None if they can."""
    for candidate in candidates:
        if Handover.of(candidate.row).offer is None:
            return _problem_in(candidate.row)
    if not offers:
        return problem_of(bad_input("no container matched", "check vmid"))
    if not offers[0]["address"]:
        message = f"{place_of(candidates[0].row)} has no IPv4 address at which the other parts could find it"
        return problem_of(bad_input(message, "give it one, or set MASTER_ADDR in gpu_launch_env"))
    return None


def after_trying(meeting: Meeting, calls: Mapping[str, Call], answers: Mapping[str, Mapping[str, Row]]) -> Meeting:
    """Return the meeting, with a refusal if a part could not reach the address of the first part."""
    rows = [
        answer_for(calls[call_id], key, answers.get(call_id, {}))
        for call_id, orders in meeting.orders.items()
        for key in orders
    ]
    failed = [row for row in rows if row["refused"]]
    if not failed:
        return meeting
    problem = _problem_in(failed[0])
    others = f"; nor can {listing(map(place_of, failed[1:]), 50)}" if failed[1:] else ""
    return replace(meeting, error={**problem, "message": problem["message"] + others})


def _problem_in(row: Row) -> Problem:
    message = f"{place_of(row)}: {row['message']}"
    return problem_of(Refusal(Reason(row["reason"]), message, Handover.of(row).advice))
