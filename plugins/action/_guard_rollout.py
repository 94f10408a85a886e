# SPDX-License-Identifier: GPL-3.0-or-later
"""The count of live jobs over the whole play, and the breaker between a fleet's batches."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._input.variables import ControllerAction, planned_calls
from ..plugin_utils._planning import guards as rollout
from ..plugin_utils._planning import progress as steps
from ..plugin_utils._planning.calls import Call
from ..plugin_utils._planning.guards import Count
from ..plugin_utils._planning.run import Part, Run


class ActionModule(ControllerAction):
    def uncounted(self) -> dict[str, Any]:
        """Under `serial` or another strategy, the calls of the hosts that have not looked yet."""
        run, plan = self._run(), self.registered("plan")
        count = self._count(run)
        calls = [call for host in self.variables["ansible_play_hosts"] for call in planned_calls(plan, host)]
        left = [call for call in calls if not count.covers(call)]
        return {
            step: [
                {**steps.item(run, 0, call, step), "logs_in": False, "call": vars(call)}
                for call in left
                if steps.due(call, step)
            ]
            for step in steps.SURVEYS
        }

    def count(self) -> dict[str, Any]:
        run = self._run()
        count = self._count(run)
        for step in steps.SURVEYS:
            for answer in steps.of_run(run, self.registered(f"{step}_for_others")):
                call = Call(**answer["_gpu_call"]["call"])
                count.add(call, steps.rows_in(call, step, answer))
        return {"count": count.dump()}

    def apply_count(self) -> dict[str, Any]:
        part = self._surveyed(self.host) or Part(self._run(), [])
        count = Count.load(self.registered("count").get("count"), part.run.id)
        refusal = count.refusal(
            part.run.settings["confirm"], part.run.settings["max_fail_percent"], sliced=part.run.sliced
        )
        return rollout.counted(part, count.live | count.hung, refusal).dump()

    def breaker(self) -> dict[str, Any]:
        """Each batch adds the one before it to the tally."""
        if "run" not in self.registered("part"):  # the play began in its middle, and has nothing to guard
            return {"stop": False}
        run, hosts = self._run(), self.variables["ansible_play_hosts_all"]
        start = hosts.index(self.variables["ansible_play_batch"][0])
        earlier = self.registered("breaker", self.host_before_batch()) if start else {}
        parts = filter(None, map(self.part, hosts[earlier.get("start", 0) : start]))
        batch = rollout.tally(row for part in parts for call in part.calls for row in call.rows.values())
        tried, failed, hung = map(sum, zip(batch, earlier.get("tally", (0, 0, 0))))
        halted = rollout.breaker(tried, failed, hung, run.settings["max_fail_percent"])
        totals = {"run": run.id, "start": start, "tally": [tried, failed, hung]}
        return {**totals, "halted": halted, "stop": bool(halted or run.error)}

    def _run(self) -> Run:
        return Run(**self.registered("part")["run"])

    def _surveyed(self, host: str) -> Part | None:
        part = Part.load(self.registered("part", host))
        return part and steps.surveyed(part, {step: self.registered(step, host) for step in steps.SURVEYS})

    def _count(self, run: Run) -> Count:
        count = Count(run.id)
        for host in (self.host, self.host_before_batch()):
            count.merge(Count.load(self.registered("count", host).get("count"), run.id))
        for host in self.variables["ansible_play_hosts_all"]:
            part = self._surveyed(host)
            for call in part.calls if part and part.run.id == run.id else ():
                if call.survey is not None:
                    count.add(call, call.survey)
            # A host that saw no reason to count may have ended one job already.
            for step in ("reset", "release"):
                count.live.update(steps.ended_live_jobs(run, self.registered(step, host)))
        return count
