# SPDX-License-Identifier: GPL-3.0-or-later
"""How far one host has got: its calls, going by the plan and by what its tasks have registered."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypedDict

from ...module_utils._model.errors import Problem, Reason, Refusal
from ...module_utils._model.row_types import Event, Row
from ...module_utils._model.seam import Handover, RoleInput
from . import arguments, moves
from .answers import Answer, answer_to, rows_in, with_answer, with_reset_from_inside
from .calls import Call
from .inventory import Inventory
from .invocation import PURGE, RESET, Invocation
from .meeting import Meeting
from .rounds import Rounds

_FROM_INSIDE = ("lookup", "release", "restart", "recheck")


class News(TypedDict):
    """An event that a node has handed out to be delivered, with where it comes from."""

    event: Event
    row: Row  # only the keys that say which container it is
    key: str  # by which the node knows the container
    owners: list[str]  # the inventory hosts that have asked for it
    settings_of: str


class HostProgress:
    """One host's calls and their results so far.

    `variables` are the host's. roles/gpu_common/README.md lists what the tasks leave there. `counting` says that the
    tasks are only counting live jobs.
    """

    def __init__(
        self, variables: Mapping[str, Any], plan: Mapping[str, Any] | None = None, *, counting: bool = False
    ) -> None:
        self._variables = variables
        self._counting = counting
        self.host = str(variables["inventory_hostname"])
        self.plan = plan or variables["_gpu_plan"]
        self.invocation = Invocation(**self.plan["invocation"])

    @property
    def error(self) -> Problem | None:
        """Return the refusal of the whole invocation, if there is one."""
        if self._counting:
            return self.invocation.error
        later = (self.meeting.error if self.meeting else None) or (self.rounds.error if self.rounds else None)
        return self.invocation.error or self._count.get("error") or later

    @cached_property
    def rounds(self) -> Rounds | None:
        stored = self._variables.get("_gpu_rounds")
        return Rounds(**stored) if stored and stored["invocation_id"] == self.invocation.id else None

    @cached_property
    def meeting(self) -> Meeting | None:
        stored = self._variables.get("_gpu_meeting")
        return Meeting(**stored) if stored and stored["invocation_id"] == self.invocation.id else None

    def due(self) -> list[dict[str, Any]]:
        """Return the arguments for each call that the host is to make."""
        return [self._arguments(call, position) for position, call in enumerate(self._planned) if self._is_due(call)]

    def due_elsewhere(self) -> list[dict[str, Any]]:
        """Return the arguments for the calls to the nodes to which the host's containers have moved."""
        return [
            self._arguments(call, position)
            for position, call in self._calls_to_new_nodes(self._first_answers()).items()
        ]

    def due_orders(self, *, of_meeting: bool = False) -> list[dict[str, Any]]:
        """Return the arguments for each call of the module gpu_run in this round, or in the meeting."""
        source = self.meeting if of_meeting else self.rounds
        return [
            {
                "id": self._order_id(position, of_meeting=of_meeting),
                **arguments.of_orders(call, self.invocation, source.orders[self._call_id(position)]),
            }
            for position, call in enumerate(self._planned)
            if source and self._call_id(position) in source.orders
        ]

    def answers_to_orders(self, *, of_meeting: bool = False) -> dict[str, dict[str, Row]]:
        """Return the rows that the last round has brought, by call and container."""
        source = self.meeting if of_meeting else self.rounds
        rows_by_call = {}
        for position, call in enumerate(self._planned):
            answer = answer_to(
                self._order_id(position, of_meeting=of_meeting), self._variables.get("_gpu_obeyed") or {}
            )
            if source and answer and (orders := source.orders.get(self._call_id(position))):
                rows_by_call[self._call_id(position)] = rows_in(
                    replace(call, owners={key: [] for key in orders}), answer
                )
        return rows_by_call

    def calls_by_id(self, *, as_counted: bool = False) -> dict[str, Call]:
        """Return the host's calls by id. With `as_counted`, they have the rows that the count has brought."""
        calls = self._surveyed() if as_counted else self.calls()
        return {self._call_id(position): call for position, call in enumerate(calls)}

    def calls(self) -> list[Call]:
        """Return the host's calls with their rows. A call whose task has not run has no rows."""
        calls = self._first_answers()
        if self.error and not any(call.answered for call in calls):
            return self._refused_after_count() or calls
        changed = self.rounds.rows if self.rounds else {}
        calls = [
            replace(call, rows={**call.rows, **changed.get(self._call_id(position), {})})
            for position, call in enumerate(calls)
        ]
        return calls + [
            with_answer(call, self._answer("moved", position), {})
            for position, call in self._calls_to_new_nodes(calls).items()
        ]

    def events(self) -> list[News]:
        """Return the events that the nodes have handed out, each only once.

        In a pass that outlasts an event's lease, the node hands that event out twice.
        """
        return [
            {
                "event": event,
                "row": {
                    "host": call.host,
                    "node": row["node"],
                    "vmid": row["vmid"],
                    "name": row["name"],
                    "backend": row.get("backend", ""),
                },
                "key": call.key_on_target(key),
                "owners": list(call.owners_of(key)),
                "settings_of": call.settings_of,
            }
            for call in self.calls()
            if call.answered and (self.invocation.kind.gives_orders or not self.error)
            for key, row in call.rows.items()
            for event in {event["id"]: event for event in Handover.of(row).events}.values()
        ]

    @cached_property
    def _planned(self) -> list[Call]:
        return [Call(**call) for call in self.plan["calls"].get(self.host, ())]

    @cached_property
    def _count(self) -> Mapping[str, Any]:
        """Return the result of the count of live jobs, or {} if that result belongs to another invocation."""
        count = self._variables.get("_gpu_count") or {}
        return count if count.get("invocation_ids", {}).get(self.host) == self.invocation.id else {}

    def _is_due(self, call: Call) -> bool:
        switched_off = self.invocation.kind.module == PURGE and call.settings["purge"] == "never"
        only_planned = set(call.vmids) <= set(arguments.only_planned(call, self.invocation))
        # Without a meeting, a part would be launched by itself.
        has_not_met = self.invocation.launches_together and not (self._counting or self.meeting)
        is_refused = (self.error and not self.invocation.kind.watches) or has_not_met
        return not (is_refused or call.ruled_out or switched_off or only_planned)

    def _surveyed(self) -> list[Call]:
        """Return the host's calls with the rows that the count has brought."""
        return [Call(**call) for call in self._variables["_gpu_survey"]["calls"]] if self._count else []

    def _arguments(self, call: Call, position: int | str) -> dict[str, Any]:
        # If the count has failed, no live job is ended.
        confirmed = self._count.get("confirmed", []) if self.plan["needs_count"] and not self._counting else None
        call_arguments = arguments.of_call(call, self.invocation, confirmed, counting=self._counting)
        if self.invocation.launches_together:
            meeting = self.meeting or Meeting()
            parts = meeting.parts.get(self._call_id(position), {})
            together = {call.key_on_target(key): part for key, part in parts.items()}
            call_arguments["role"] = vars(
                replace(RoleInput(**call_arguments["role"]), together=together, run_name=meeting.name)
            )
        return {"id": self._result_id(position), **call_arguments}

    def _call_id(self, position: int | str) -> str:
        return f"{self.host}/{position}"

    def _order_id(self, position: int, *, of_meeting: bool) -> str:
        return self._result_id(f"{position}/{'meeting' if of_meeting or self.rounds is None else self.rounds.number}")

    def _result_id(self, position: int | str) -> str:
        """Return the id by which a call's result is found among the results that a task has registered."""
        return f"{self.invocation.id}/{'count' if self._counting else 'call'}/{position}"

    def _answer(self, task: str, position: int | str) -> Answer | None:
        return answer_to(self._result_id(position), self._variables.get(f"_gpu_{task}") or {})

    def _first_answers(self) -> list[Call]:
        """Return the planned calls with their rows, before any order or any call to another node."""
        return [
            call if call.ruled_out else self._answered(call, position) for position, call in enumerate(self._planned)
        ]

    def _answered(self, call: Call, position: int) -> Call:
        if call.inside and self.invocation.kind.module == RESET:
            answers = {task: self._answer(task, position) for task in _FROM_INSIDE}
            return with_reset_from_inside(call, answers, counting=self._counting)
        if not (self._is_due(call) or self.error):
            return replace(call, rows=call.earlier, answered=True)
        call = with_answer(call, self._answer("answer", position), call.earlier)
        return replace(
            call,
            rows={**{key: call.earlier[key] for key in arguments.only_planned(call, self.invocation)}, **call.rows},
        )

    def _calls_to_new_nodes(self, calls: list[Call]) -> dict[str, Call]:
        """Return the calls that follow moved containers, each keyed by a position of its own."""
        if not (
            self.invocation.kind.follows and any(row.get("moved_to") for call in calls for row in call.rows.values())
        ):
            return {}
        further = moves.follow(calls, self.plan["asked"], Inventory(self._variables["groups"]))
        return {f"moved-{position}": call for position, call in enumerate(further)}

    def _refused_after_count(self) -> list[Call]:
        """Return the calls as the count saw them, with the rows for an invocation that was then refused."""
        calls = self._surveyed()
        for call in calls:
            if not call.ruled_out:
                rows = {key: row for key, row in call.rows.items() if not row.get("skipped")}
                call.rows = {key: self._untouched_row(call, key, row) for key, row in rows.items()}
        return calls

    def _untouched_row(self, call: Call, key: str, counted_row: Row) -> Row:
        """Return the row of a container that was only counted. It shows the jobs, if one was going to be ended."""
        if f"{call.host}/{key}" not in self._count["confirmed"]:
            return call.unreached_row(key, "the playbook was refused")
        return {
            **call.blank_row(key, Refusal(Reason.BUSY, "its live job was left alone")),
            "name": counted_row["name"],
            "gpus": counted_row["gpus"],
            "holders": counted_row["holders"],
            "jobs": counted_row["jobs"],
        }
