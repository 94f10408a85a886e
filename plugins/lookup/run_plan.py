# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
name: run_plan
short_description: Internal. What the collection's roles and playbooks should do next
version_added: 1.0.0
description:
  - Reads the plan that the role C(gpu_targets) made. It is no public interface and may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  _terms:
    description: V(hosts), V(surveyors), V(carriers), V(batches), V(reporters), V(statistics), or the names of steps.
    required: true
"""

import contextlib
import time
from typing import Any

from ansible import context
from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._core.errors import Refusal, bad_input
from ..plugin_utils import _report as reports
from ..plugin_utils import _rollout as rollout
from ..plugin_utils import _steps as steps
from ..plugin_utils import _warm_up as warm_up
from ..plugin_utils._settings import variable_reader
from ..plugin_utils._store import Run, Store
from ..plugin_utils._summary import refusal_line


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **_: Any) -> list[Any]:
        variables = variables or {}
        if terms[0] == "hosts":
            return [self._all_hosts(variables, terms[1])]
        store = Store()
        run = store.run() or Run(halted="no plan")
        stopped = bool(run.error or run.halted)
        if terms[0] == "surveyors":
            return list(store.carriers()) if run.surveys and not stopped else []
        if terms[0] == "carriers":
            return [] if stopped else list(store.carriers())
        if terms[0] == "batches":
            return [1] if stopped else list(rollout.batch_sizes(run.settings["canary"], run.settings["batch"]))
        if terms[0] == "reporters":
            return [] if run.error else reports.reporters(store.all_visits(), run)
        if terms[0] == "statistics":
            return [reports.statistics(reports.build(store.all_visits(), run))]
        visits = [] if stopped else store.visits(variables["inventory_hostname"])
        return [
            {
                "step": step,
                "position": position,
                "host": visit.host,
                "vmid": ",".join(vmids),
                "timeout": int(visit.settings["timeout"]),
            }
            for step in terms
            for position, visit in enumerate(visits)
            if (vmids := steps.due(visit, step))
        ]

    def _all_hosts(self, variables: dict[str, Any], playbook: str) -> str:
        """Left to itself, Ansible answers an empty inventory with a warning and exit status 0."""
        if any(context.CLIARGS.get(mode) for mode in ("syntax", "listtasks", "listtags")):
            return "all"
        if variables.get("groups", {}).get("all"):
            if playbook != "gpu_status":
                warm_up.start(self._templar)
            return "all"
        run = Run(playbook, started=time.time())
        run.refuse(
            bad_input(
                "the inventory has no hosts, so nothing was done; a single node needs a comma after its name",
                f"ansible-playbook -i pve1, -u root {playbook}.yml -e vmid=200",
            )
        )
        with contextlib.suppress(Refusal, OSError):  # an earlier run's report must not pass for this one's
            run.settings = reports.paths(variable_reader(variables, self._templar.template if self._templar else str))
            reports.write_files(reports.build([], run), run)
        raise AnsibleError(refusal_line(run.error))
