# SPDX-License-Identifier: GPL-3.0-or-later
"""Once: the plan and all results, as the report. Each host: its own verdict."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..module_utils._core.errors import Reason, Refusal
from ..plugin_utils._input.variables import ControllerAction, planned_calls
from ..plugin_utils._output import awx, files, summary
from ..plugin_utils._output import report as reports
from ..plugin_utils._output.terminal import show
from ..plugin_utils._planning.calls import Call, Inventory
from ..plugin_utils._planning.moves import Entry
from ..plugin_utils._planning.rows import Problem, Row, problem_of
from ..plugin_utils._planning.run import Run

_MOST_SINGLE_FAILURES = 300
_NOT_PLANNED = Refusal(Reason.CANNOT_VERIFY, "no container was chosen, so nothing is verified", "run it from its start")


class ActionModule(ControllerAction):
    def begin(self) -> dict[str, Any]:
        with contextlib.suppress(Refusal):  # the plan reports it
            check_mode = bool(self._task.check_mode)
            files.write_refusal(files.paths(self.variable), "gpu_targets", files.UNFINISHED, check_mode=check_mode)
        return {}

    def report(self) -> dict[str, Any]:
        (run, entries), whole = self._whole_run(), self._task.args["whole"]
        report, paths = reports.build([entry.row for entry in entries], run, time.time()), {}
        try:
            files.write(paths := files.paths(self.variable), report)
        except Refusal as refusal:
            run.error, paths = run.error or problem_of(refusal), {}
            report.update(ready=False, error=run.error)
        text = summary.of_run(report, list(paths.values()))
        if whole or run.error:
            show(text)
        owned: dict[str, list[int]] = {}
        for position, entry in enumerate(entries):
            for host in dict.fromkeys(entry.owners):
                owned.setdefault(host, []).append(position)
        shared = {"report": report, "owned": owned} if run.kind.playbook else {}
        error = report["error"] if whole else run.error
        artifacts = awx.artifacts(report, run.awx_job * run.sliced)
        return {**shared, "whole": whole, "error": error, "summary": text, "statistics": artifacts}

    def verdict(self) -> dict[str, Any]:
        rows, error = self._own()
        if not error and not self.registered("report")["whole"]:
            part = self.part()
            name, asked = (part.run.name, bool(part.calls)) if part else ("", False)
            rows = [] if name == "gpu_targets" else [row for row in rows if row["state"] != "skipped"]
            if name == "cache_purge":  # it answers only for itself
                rows = [{**row, "failed": row["failed"] and not row.get("carried")} for row in rows]
            elif asked and name != "gpu_targets" and not rows:
                return {"failed": True, "msg": "no container matched"}
            for row in map(reports.public, rows):
                lines = summary.caches(row) if name == "cache_purge" and not row["failed"] else summary.block(row)
                show("\n".join(lines))
        problem = summary.failure(error, [reports.public(row) for row in rows if row["failed"]])
        return {"failed": True, "msg": problem} if problem else {"msg": summary.verdicts(map(reports.public, rows))}

    def verdict_of_all(self) -> dict[str, Any]:
        """For each host that fails, Ansible compares every host with every failed one: minutes, for thousands."""
        written, hosts = self.registered("report"), self.variables["ansible_play_batch"]
        rows = written["report"]["containers"] if "report" in written else []
        failing = [host for host, owned in written.get("owned", {}).items() if any(rows[at]["failed"] for at in owned)]
        count = len(hosts if written.get("error") else failing)
        return {"failed": True, "msg": f"{count} hosts are not ready"} if count > _MOST_SINGLE_FAILURES else {}

    def result(self) -> dict[str, Any]:
        rows, error = self._own()
        ready, shown = not error and reports.all_ready(rows), [reports.public(row) for row in rows]
        cards = shown[0].get("cuda_visible_devices", "") if ready and len(shown) == 1 else ""
        return {"ready": ready, "containers": shown, "cuda_visible_devices": cards}

    def _own(self) -> tuple[list[Row], Problem | None]:
        """The rows of the containers that this host stands for, and what is wrong with the run as a whole."""
        written = self.registered("report")
        if "error" not in written:
            return [], problem_of(_NOT_PLANNED)
        if "report" in written:
            rows = written["report"]["containers"]
            return [rows[position] for position in written["owned"].get(self.host, ())], written["error"]
        # In somebody's own play, the report may be that of another host, which did not wait for this one.
        part = self.part()
        if part is None:
            return [], written["error"]
        entries = reports.entries_of(part.calls, part.run, Inventory({}))
        if any(entry.row.get("moved_to") or entry.row["state"] == "unreachable" for entry in entries):
            entries = [entry for entry in self._whole_run()[1] if self.host in entry.owners]
        return [entry.row for entry in entries], part.run.error or written["error"]

    def _whole_run(self) -> tuple[Run, list[Entry]]:
        plan = self._latest_plan()
        if "run" not in plan:
            return Run("gpu_targets", time.time(), bool(self._task.check_mode), error=problem_of(_NOT_PLANNED)), []
        run, halted = Run(**plan["run"]), ""
        calls: list[Call] = []
        for host in plan["calls"]:
            part = self.part(host)
            # The hosts of somebody's own play may be at different roles.
            if part and (part.run.id == run.id or (part.run.play == run.play and not run.kind.playbook)):
                calls += part.calls
                run = replace(run, error=run.error or (part.run.error if part.run.id == run.id else None))
            else:
                calls += planned_calls(plan, host)
            breaker = self.registered("breaker", host)
            halted = halted or (breaker["halted"] if breaker.get("run") == run.id else "")
        return run, reports.entries_of(calls, run, self.inventory, halted)

    def _latest_plan(self) -> Mapping[str, Any]:
        """The role gpu_report may run in a later play, on a host that took no part."""
        own = self.registered("plan")
        if "run" in own:
            return own
        plans = (self.registered("plan", host) for host in self.variables["groups"]["all"])
        return next((plan for plan in plans if "run" in plan), {})
