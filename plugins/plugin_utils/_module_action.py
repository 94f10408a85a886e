# SPDX-License-Identifier: GPL-3.0-or-later
"""The action behind each of the five modules: send the libraries along, show progress, and serve a role's step."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.errors import Refusal
from ..module_utils._core.text import printable
from . import _progress as progress
from . import _report as reports
from . import _settings as settings
from . import _steps as steps
from . import _summary as summary
from ._bundle import bundle
from ._payload import with_bytecode
from ._plan import Visit, find_node, groups_by_host
from ._store import Run, Store

_WAITING_MODULES = ("pct_gpu_reset", "gpu_release")


class ModuleAction(ActionBase):
    module: str
    _supports_check_mode = True
    _supports_async = True

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        task_vars = task_vars or {}
        super().run(tmp, task_vars)
        gc.disable()  # this process ends with the task, and packing a module makes objects by the million
        try:
            if "_gpu_visit" in task_vars:
                return self._take_step(task_vars)
            return self._call(dict(self._task.args), task_vars)
        finally:
            if not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)  # type: ignore[no-untyped-call]

    def _low_level_execute_command(self, *arguments: Any, **options: Any) -> Any:
        if isinstance(options.get("in_data"), bytes):  # a pipelined module
            options["in_data"] = with_bytecode(options["in_data"])
        return super()._low_level_execute_command(*arguments, **options)  # type: ignore[no-untyped-call]

    def _call(self, options: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        controller = dict(options.get("_controller") or {})
        ca_path = options.get("ca_path") or os.environ.get("PROXMOX_CA_PATH")
        if ca_path and "vmid" in options and os.path.isfile(ca_path):
            text = Path(ca_path).read_text(errors="replace")
            controller["ca_text"] = "" if "PRIVATE KEY" in text else text
        # Looking needs proxmoxer only for credentials, which a task may also have in its environment.
        only_files = controller.get("in_role") and not options.get("api_host") and self.module != "pct_gpu_reset"
        needed = ["pynvml"] * (self.module != "torchinductor_cache_purge")
        needed += ["proxmoxer"] * ("vmid" in options and not only_files)
        may_wait = (self.module in _WAITING_MODULES or options.get("wait")) and not self._task.async_val
        hosts = len(task_vars.get("ansible_play_batch", ()))
        with progress.shown(self._connection, hosts, wanted=bool(may_wait) and not self._task.check_mode) as token:
            answer: dict[str, Any] = self._execute_module(
                module_name=f"cleanslate.gpu.{self.module}",
                module_args={**options, "_libraries": bundle(needed), "_controller": {**controller, "progress": token}},
                task_vars=task_vars,
                wrap_async=bool(self._task.async_val) and not self._connection.has_native_async,
            )
        return answer

    def _take_step(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        store, carrier = Store(), task_vars["inventory_hostname"]
        run, visits = store.run() or Run(), store.visits(carrier)
        step, visit = str(task_vars["_gpu_visit"]["step"]), visits[task_vars["_gpu_visit"]["position"]]
        credentials = settings.credentials(settings.variable_reader(task_vars, self._templar.template))
        options = steps.arguments(self.module, step, visit, credentials)
        options["_controller"]["verified_later"] = bool(run.playbook) and step in ("reset", "release")
        # The task's own arguments are the vmid again, and whatever module_defaults add.
        extra = {name: value for name, value in self._task.args.items() if name != "vmid" and "vmid" in options}
        try:
            answer = self._call({**options, **extra}, task_vars)
        except AnsibleConnectionFailure as error:
            answer = {"unreachable": True, "msg": str(error).strip().rpartition("\n")[2]}
        except AnsibleError as error:  # such as a missing sudo password: one node's trouble, not the run's
            answer = {"msg": str(error)}

        found = steps.results(visit, step, answer)
        steps.record(visit, step, found)
        if any(row.get("moved_to") for row in found.values()):
            visits += steps.follow(visit, step, _node_finder(visit, task_vars), store.covers, goes=run.follows)
        store.save_all(visits)
        changed = step not in steps.SURVEYS and any(row["changed"] for row in found.values())
        result: dict[str, Any] = {key: answer[key] for key in ("ansible_facts", "diff") if key in answer}
        result["changed"] = changed
        return result if run.playbook else {**result, **_conclude_alone(store, run, visit, step)}


def _node_finder(visit: Visit, task_vars: dict[str, Any]) -> Callable[[str], str]:
    def host_of(node: str) -> str:
        try:
            return find_node(node, visit.host, groups_by_host(task_vars)) or node
        except Refusal:
            return ""

    return host_of


def _conclude_alone(store: Store, run: Run, visit: Visit, step: str) -> dict[str, Any]:
    """In somebody's own play no report role follows, so each step shows its result and fails for itself."""
    if step in steps.SURVEYS or steps.is_midway(visit, step):
        return {}
    rows = [row for row in reports.rows_of(visit, run).values() if row["state"] != "skipped"]
    for row in rows:
        lines = summary.caches(row) if step == "purge" and not row["failed"] else summary.block(row)
        Display().display("\n".join(map(printable, lines)))
    reports.write_files(reports.build(store.all_visits(), run), run)
    failed = [row for row in rows if row["failed"]]
    if failed or not (rows or visit.followed or step == "purge"):
        return {"failed": True, "msg": summary.failure(failed) or "no container matched"}
    return {}
