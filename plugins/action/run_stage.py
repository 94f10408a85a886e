# SPDX-License-Identifier: GPL-3.0-or-later
"""The stages of a run that happen on the controller alone."""

from __future__ import annotations

import hashlib
import json
import time
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.errors import Refusal, bad_input
from ..module_utils._core.text import listing, printable
from ..plugin_utils import _report as reports
from ..plugin_utils import _rollout as rollout
from ..plugin_utils import _settings as settings
from ..plugin_utils import _summary as summary
from ..plugin_utils._plan import Host, Visit, groups_by_host, make_visits
from ..plugin_utils._store import Run, Store

_WHOLE_RUN = ("confirm", "canary", "batch", "max_fail_percent")


class ActionModule(ActionBase):
    _supports_check_mode = True
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        stages = {"plan": self._plan, "confirm": self._confirm, "breaker": self._breaker, "report": self._report}
        return {"changed": False, **stages[self._task.args["stage"]](Store(), task_vars or {})}

    def _plan(self, store: Store, task_vars: dict[str, Any]) -> dict[str, Any]:
        manner = dict(task_vars.get("_gpu_manner", {}))
        defaults, role = manner.pop("defaults", {}), str(manner.pop("role", ""))
        run = Run(**manner, check_mode=bool(self._task.check_mode), started=time.time(), roles=[role])
        visits: list[Visit] = []
        try:
            hosts = self._hosts(run, task_vars, defaults)
            visits = make_visits(hosts, groups_by_host(task_vars), shared=bool(run.playbook))
            if not visits:
                raise _no_target(run, hosts)
        except Refusal as refusal:
            run.refuse(refusal)
        run.surveys = not run.looks and role in ("", "gpu_reset") and rollout.needs_survey(visits)
        run.signature = hashlib.sha256(json.dumps([vars(visit) for visit in visits]).encode()).hexdigest()

        # Roles that follow one another in somebody's play build on what the earlier ones found.
        earlier = store.run()
        if earlier and earlier.signature == run.signature and not earlier.playbook and _continues(earlier.roles, role):
            earlier.roles.append(role)
            earlier.surveys = False
            store.save_run(earlier)
            return {}
        store.begin(run, visits)
        return self._fail_alone(store, run)

    def _hosts(self, run: Run, task_vars: dict[str, Any], defaults: dict[str, Any]) -> list[Host]:
        # First, so that the report can tell of everything else that is wrong.
        run.settings = reports.paths(settings.variable_reader(task_vars, self._templar.template))

        manager, hosts = self._task.get_variable_manager(), []
        for name in task_vars["ansible_play_batch"]:
            variables = task_vars
            if name != task_vars["inventory_hostname"]:
                # hostvars would lack the play's and the role's variables.
                host = manager._inventory.get_host(name)
                variables = manager.get_vars(play=self._task.get_play(), host=host, task=self._task)
            templar = self._templar.copy_with_new_env(available_variables=variables)
            lookup = settings.variable_reader(variables, templar.template)
            settings.refuse_misspelt(variables)
            hosts.append(Host(str(name), lookup, settings.resolve(lookup, defaults), settings.credentials(lookup)))
        run.settings = {**{name: hosts[0].settings[name] for name in _WHOLE_RUN}, **run.settings}
        return hosts

    def _confirm(self, store: Store, _: dict[str, Any]) -> dict[str, Any]:
        run, visits = store.run() or Run(), store.all_visits()
        refusal = rollout.confirm(visits, run.settings["confirm"])
        if refusal:
            run.refuse(refusal)
        store.save_all(visits)
        store.save_run(run)
        return self._fail_alone(store, run)

    def _breaker(self, store: Store, _: dict[str, Any]) -> dict[str, Any]:
        run = store.run() or Run()
        rows = [row for visit in store.all_visits() for row in visit.rows.values()]
        run.halted = run.halted or rollout.breaker(rows, run.settings["max_fail_percent"])
        store.save_run(run)
        return {}

    def _report(self, store: Store, task_vars: dict[str, Any]) -> dict[str, Any]:
        """Each host fails for its own containers; the last one also tells of the whole run."""
        run, host = store.run() or Run(), task_vars["inventory_hostname"]
        failed = reports.failures_of(host, store.visits_for(host), run)
        problem = summary.refusal_line(run.error) or summary.failure(failed)
        if host == task_vars["ansible_play_batch"][-1]:
            problem = self._publish(store, run) or problem
        return {"failed": True, "msg": printable(problem)} if problem else {}

    def _fail_alone(self, store: Store, run: Run) -> dict[str, Any]:
        """In somebody's own play, no report role follows."""
        return {"failed": True, "msg": printable(self._publish(store, run))} if run.error and not run.playbook else {}

    @staticmethod
    def _publish(store: Store, run: Run) -> str:
        """Write and show the report. Returns what is wrong with the run as a whole."""
        report = reports.build(store.all_visits(), run)
        problem = summary.refusal_line(report["error"])
        try:
            files = reports.write_files(report, run)
        except OSError as failure:
            files, problem = [], f"the report could not be written: {failure}"
        Display().display(summary.of_run(report, files))
        return problem


def _continues(earlier: list[str], role: str) -> bool:
    order = ["gpu_reset", "cache_purge", "gpu_verify"]
    return role in order and earlier[-1] in order[: order.index(role)]


def _no_target(run: Run, hosts: list[Host]) -> Refusal:
    return bad_input(
        f"no container is named for {listing(host.name for host in hosts)}: a node needs vmid, "
        "and a container proxmox_vmid and proxmox_node",
        f"ansible-playbook -i {hosts[0].name}, -u root {run.playbook or 'PLAYBOOK'}.yml -e vmid=200",
    )
