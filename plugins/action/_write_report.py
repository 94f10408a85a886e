# SPDX-License-Identifier: GPL-3.0-or-later
"""Turn all hosts' calls into the report's files, the summary and each host's result.

With the argument `begin`, only replace the files with a report that says "not finished".
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..module_utils._model.errors import Reason, Refusal, problem_of
from ..plugin_utils._input.variables import ControllerAction
from ..plugin_utils._output import across, artifacts, files, host_results, run_lines, summary
from ..plugin_utils._output import report as reports
from ..plugin_utils._output.terminal import show
from ..plugin_utils._planning.calls import Call, make_calls
from ..plugin_utils._planning.inventory import Inventory
from ..plugin_utils._planning.invocation import Invocation
from ..plugin_utils._planning.plan import nothing_named
from ..plugin_utils._planning.progress import HostProgress

_MOST_SINGLE_FAILURES = 300  # for each host that fails, Ansible compares every host with every failed one
_NOT_PLANNED = Refusal(Reason.CANNOT_VERIFY, "no container was chosen, so nothing is verified", "run it from its start")


class ActionModule(ControllerAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result = super().run(tmp, task_vars)
        if not self._task.args.get("begin"):
            return {**result, **self._report()}
        with contextlib.suppress(Refusal):  # the check of the variables reports a path that cannot be written
            files.write_refusal(
                files.paths(self.variable), "gpu_targets", files.UNFINISHED, check_mode=bool(self._task.check_mode)
            )
        return result

    def _report(self) -> dict[str, Any]:
        inventory = Inventory(self.variables["groups"])
        adviser = self.adviser()
        invocation, calls = self._whole_invocation(inventory)
        entries = reports.entries_of(calls, invocation, inventory, adviser)
        runs = run_lines.runs_in([entry.row for entry in entries])
        all_rows = across.as_wholes([entry.row for entry in entries], runs)
        report = reports.build(all_rows, invocation, adviser.spell)
        try:
            paths = files.paths(self.variable)
            files.write(paths, report)
        except Refusal as refusal:
            paths = {}
            invocation.error = invocation.error or problem_of(refusal)
            report = reports.build(all_rows, invocation, adviser.spell)
        text = summary.of_report(report, list(paths.values()), runs, invocation.settings.get("run"))

        # A playbook and the role gpu_report tell the whole story. Any other role tells only its own findings.
        whole = bool(invocation.playbook or self._task.args["whole"])
        error = report["error"] if whole or invocation.error else None
        batch = self.variables["ansible_play_batch"]
        rows_by_host = host_results.rows_by_host(entries, batch)
        if whole or error:
            show(text)
        else:
            show(host_results.after_role(invocation, rows_by_host, batch if self.in_lockstep else [self.host]))
        failures = host_results.failures(
            invocation, rows_by_host, error, [call for _invocation, call in calls], whole=whole
        )
        return {
            "summary": text,
            "statistics": artifacts.of_report(report, invocation.awx_job if invocation.sliced else ""),
            "by_host": {host: host_results.result(rows, error) for host, rows in rows_by_host.items()},
            "failures": failures,
            "fails_all": f"{len(failures)} hosts are not ready" if len(failures) > _MOST_SINGLE_FAILURES else "",
        }

    def _whole_invocation(self, inventory: Inventory) -> tuple[Invocation, list[tuple[Invocation, Call]]]:
        """Return the invocation to report on, and each call with the invocation that made it.

        These can differ, because the hosts of somebody's own play may be at different roles.
        """
        hosts = self._progress_of_hosts()
        if not hosts:
            error = problem_of(_NOT_PLANNED)
            return Invocation("gpu_targets", time.time(), bool(self._task.check_mode), error=error), []
        leader = next((progress for progress in hosts if progress.host == self.host), hosts[0])
        hosts = [progress for progress in hosts if progress.invocation.play == leader.invocation.play]
        invocation = _joint_invocation(leader, hosts)
        calls = [(progress.invocation, call) for progress in hosts for call in progress.calls()]
        if not invocation.playbook and leader.host == self.host:
            arrived = {progress.host for progress in hosts}
            calls += [(invocation, call) for call in self._foreseen_calls(arrived, inventory)]
        if not calls and not invocation.error:
            invocation.error = problem_of(nothing_named(self.variables["ansible_play_hosts_all"], invocation))
        return invocation, calls

    def _progress_of_hosts(self) -> list[HostProgress]:
        """Return the progress of each host that has a plan.

        The role gpu_report may be used in a later play, on a host that has none itself.
        """
        hostvars = self.variables["hostvars"]
        plan = self.variables.get("_gpu_plan")
        if plan and Invocation(**plan["invocation"]).playbook:
            return [HostProgress(hostvars[host], plan) for host in dict.fromkeys([self.host, *plan["calls"]])]
        hosts: Sequence[str] = self.variables["ansible_play_hosts_all"] if plan else self.variables["groups"]["all"]
        return [HostProgress(theirs) for theirs in (hostvars[host] for host in hosts) if "_gpu_plan" in theirs]

    def _foreseen_calls(self, arrived: set[str], inventory: Inventory) -> list[Call]:
        """Return the calls of the hosts that have not got to a role yet, such as the hosts of a later batch."""
        calls = []
        for host in self.variables["ansible_play_hosts_all"]:
            if host not in arrived:
                with contextlib.suppress(Refusal):  # that host reports its own refusal when it gets there
                    calls += make_calls({host: self.request(host, {})}, inventory, shared=False, launches=False)
        return calls


def _joint_invocation(leader: HostProgress, hosts: Sequence[HostProgress]) -> Invocation:
    """Return the leader's invocation, with the earliest start and the first refusal of any of the hosts."""
    errors = (progress.error for progress in hosts if progress.invocation.id == leader.invocation.id)
    started = min(progress.invocation.started for progress in hosts)
    return replace(leader.invocation, error=leader.error or next(filter(None, errors), None), started=started)
