# SPDX-License-Identifier: GPL-3.0-or-later
"""All hosts' calls, as the report's files, the summary and each host's verdict. With `begin`, only "not finished"."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ansible import context

from ..module_utils._model.errors import Reason, Refusal, problem_of
from ..plugin_utils._input.variables import ControllerAction
from ..plugin_utils._output import across, artifacts, files, run_lines, summary, verdicts
from ..plugin_utils._output import report as reports
from ..plugin_utils._output.advice import Adviser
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
        with contextlib.suppress(Refusal):  # the check of the variables reports it
            files.write_refusal(
                files.paths(self.variable), "gpu_targets", files.UNFINISHED, check_mode=bool(self._task.check_mode)
            )
        return result

    def _report(self) -> dict[str, Any]:
        inventory, adviser = Inventory(self.variables["groups"]), Adviser(self.variables, context.CLIARGS, self.extra)
        invocation, calls = self._whole_invocation(inventory)
        entries = reports.entries_of(calls, invocation, inventory, adviser)
        runs = run_lines.runs_in([entry.row for entry in entries])
        all_rows = across.as_wholes([entry.row for entry in entries], runs)
        report, paths = reports.build(all_rows, invocation, adviser.spell), {}
        try:
            files.write(paths := files.paths(self.variable), report)
        except Refusal as refusal:
            invocation.error, paths = invocation.error or problem_of(refusal), {}
            report = reports.build(all_rows, invocation, adviser.spell)
        text, whole = (
            summary.of_run(report, list(paths.values()), runs, invocation.settings.get("run")),
            bool(invocation.playbook or self._task.args["whole"]),
        )
        error = report["error"] if whole or invocation.error else None
        batch = self.variables["ansible_play_batch"]
        rows = verdicts.rows_by_host(entries, batch)
        show(
            text
            if whole or error
            else verdicts.after_role(invocation, rows, batch if self.in_lockstep else [self.host])
        )
        failures = verdicts.failures(invocation, rows, error, [call for _, call in calls], whole=whole)
        return {
            "summary": text,
            "statistics": artifacts.of_report(report, invocation.awx_job if invocation.sliced else ""),
            "by_host": {host: verdicts.result(own, error) for host, own in rows.items()},
            "failures": failures,
            "fails_all": f"{len(failures)} hosts are not ready" if len(failures) > _MOST_SINGLE_FAILURES else "",
        }

    def _whole_invocation(self, inventory: Inventory) -> tuple[Invocation, list[tuple[Invocation, Call]]]:
        """Return the run, and each call with its own: the hosts of somebody's play may be at different roles."""
        hosts = self._progress_of_hosts()
        own = next((each for each in hosts if each.host == self.host), next(iter(hosts), None))
        if own is None:
            return Invocation(
                "gpu_targets", time.time(), bool(self._task.check_mode), error=problem_of(_NOT_PLANNED)
            ), []
        hosts = [each for each in hosts if each.invocation.play == own.invocation.play]
        invocation, calls = (
            _joint_invocation(own, hosts),
            [(each.invocation, call) for each in hosts for call in each.calls()],
        )
        if not invocation.playbook and own.host == self.host:
            calls += [(invocation, call) for call in self._foreseen_calls({each.host for each in hosts}, inventory)]
        if not calls and not invocation.error:
            invocation.error = problem_of(nothing_named(self.variables["ansible_play_hosts_all"], invocation))
        return invocation, calls

    def _progress_of_hosts(self) -> list[HostProgress]:
        """The role gpu_report may run in a later play, on a host that took no part."""
        everyone, plan = self.variables["hostvars"], self.variables.get("_gpu_plan")
        if plan and Invocation(**plan["invocation"]).playbook:
            return [HostProgress(everyone[host], plan) for host in dict.fromkeys([self.host, *plan["calls"]])]
        hosts: Sequence[str] = self.variables["ansible_play_hosts_all"] if plan else self.variables["groups"]["all"]
        return [HostProgress(theirs) for theirs in (everyone[host] for host in hosts) if "_gpu_plan" in theirs]

    def _foreseen_calls(self, arrived: set[str], inventory: Inventory) -> list[Call]:
        """Return those of the hosts that have not got to a role yet, as in a later batch."""
        calls = []
        for host in self.variables["ansible_play_hosts_all"]:
            if host not in arrived:
                with contextlib.suppress(Refusal):  # it is refused when that host gets there
                    calls += make_calls({host: self.request(host, {})}, inventory, shared=False, launches=False)
        return calls


def _joint_invocation(own: HostProgress, hosts: Sequence[HostProgress]) -> Invocation:
    """Return this host's run, with the earliest start and the first refusal of any host in it."""
    errors = (each.error for each in hosts if each.invocation.id == own.invocation.id)
    started = min(each.invocation.started for each in hosts)
    return replace(own.invocation, error=own.error or next(filter(None, errors), None), started=started)
