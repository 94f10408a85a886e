# SPDX-License-Identifier: GPL-3.0-or-later
"""Once: all requests, as the calls that each host makes. Each host: its own part of them."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace
from typing import Any

from ..module_utils._core.errors import Reason, Refusal
from ..plugin_utils._input.request import HostRequest
from ..plugin_utils._input.variables import ControllerAction, planned_calls
from ..plugin_utils._output import files
from ..plugin_utils._planning import guards as rollout
from ..plugin_utils._planning import moves
from ..plugin_utils._planning import progress as steps
from ..plugin_utils._planning.calls import Call, make_calls
from ..plugin_utils._planning.rows import problem_of
from ..plugin_utils._planning.run import Part, Run

_WHOLE_RUN = ("confirm", "canary", "batch", "max_fail_percent")


class ActionModule(ControllerAction):
    def plan(self) -> dict[str, Any]:
        run, calls, asked = self._own_run(), list[Call](), list[str]()
        try:
            files.write_refusal(files.paths(self.variable), run.name, files.UNFINISHED, check_mode=run.check_mode)
            if not run.error:
                requests, asked = self._requests(run)
                run.settings = {name: requests[self.host].settings[name] for name in _WHOLE_RUN}
                calls = make_calls(requests, self.inventory, shared=bool(run.kind.playbook), launches=run.kind.launches)
        except Refusal as refusal:
            run.error = problem_of(refusal)
            run.error["advice"] = refusal.advice.replace("PLAYBOOK", run.kind.playbook or "PLAYBOOK")
        run.needs_count = run.kind.counts and rollout.needs_count(calls, sliced=run.sliced)

        by_caller: dict[str, list[dict[str, Any]]] = {}
        by_host: dict[str, list[str]] = {}
        for call in calls:
            by_caller.setdefault(call.caller, []).append(vars(call))
            by_host.setdefault(call.host, []).extend(call.vmids)
        callers = list(dict.fromkeys(call.caller for call in calls if not call.ruled_out))
        batches = rollout.batch_sizes(run.settings["canary"], run.settings["batch"]) if calls else [1]
        return {
            "run": vars(run),
            "calls": by_caller,
            "planned": by_host,
            "asked": dict.fromkeys(asked, True),
            "rollout": {"callers": callers or ["!all"], "batches": batches},
        }

    def own_part(self) -> dict[str, Any]:
        plan, own = self.registered("plan"), self._own_run()
        # Under the free strategy, the plan of a faster host can have taken the place of ours.
        if "run" not in plan or Run(**plan["run"]).id != own.id or self.host not in plan["asked"]:
            plan = self.plan()
        part, earlier = Part(Run(**plan["run"]), planned_calls(plan, self.host)), self.part()
        if earlier and earlier.run.name in part.run.kind.continues:
            part.calls = steps.continued(part.calls, earlier.calls)
        return part.dump()

    def follow_survey(self) -> dict[str, Any]:
        part = Part.load(self.registered("part"))
        return self._followed(part and steps.surveyed(part, {step: self.registered(step) for step in steps.SURVEYS}))

    def follow_reset(self) -> dict[str, Any]:
        part = Part.load(self.registered("part"))
        return self._followed(part and steps.advanced(part, self.results(part.run), until="lookup"))

    def _followed(self, part: Part | None) -> dict[str, Any]:
        if part and part.run.kind.follows and any(row.get("moved_to") for row in part.rows()):
            part.calls += moves.follow(part.calls, self.registered("plan")["planned"], self.inventory)
        return part.dump() if part else {}

    def _own_run(self) -> Run:
        registered = self.registered("request")
        if "run" in registered:
            return Run(**registered["run"])
        failure = Refusal(
            Reason.CANNOT_VERIFY, f"the variables of {self.host} were not checked", "run it from its start"
        )
        return Run("gpu_targets", time.time(), error=problem_of(failure))

    def _requests(self, run: Run) -> tuple[dict[str, HostRequest], list[str]]:
        """Those of the whole play, and the hosts that have made theirs for this very run."""
        requests, asked = {}, []
        for host in self.variables["ansible_play_hosts" if run.kind.playbook else "ansible_play_hosts_all"]:
            registered = self.registered("request", host)
            theirs = Run(**registered["run"]) if "run" in registered else replace(run, play="")
            if theirs.id == run.id:
                if theirs.error:
                    raise Refusal(Reason(theirs.error["reason"]), theirs.error["message"], theirs.error["advice"])
                asked.append(host)
                run.started = min(run.started, theirs.started)
                run.notes += [note for note in theirs.notes if note not in run.notes]
            if theirs.play == run.play and not theirs.error:
                requests[host] = HostRequest(**registered["request"])
            else:
                with contextlib.suppress(Refusal):  # it is refused when that host gets there
                    requests[host] = self.request(host, {})
        return requests, asked
