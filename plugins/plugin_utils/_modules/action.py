# SPDX-License-Identifier: GPL-3.0-or-later
"""The action behind each module: send along what the node lacks, and watch over it."""

from __future__ import annotations

import getpass
import os
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

from ...module_utils._request.specs import SPECS
from . import py_spy
from .libraries import packed
from .watch import watched


class ModuleAction(ActionBase):
    """Runs the module of that name."""

    module: str
    _supports_check_mode = True
    _supports_async = True

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        task_vars = task_vars or {}
        super().run(tmp, task_vars)
        options = dict(self._task.args)
        detached = bool(self._task.async_val)
        if isinstance(steps := options.get("then"), dict):  # in YAML, a step without options is null
            options["then"] = {module: {} if own is None else own for module, own in steps.items()}
        hosts = len(task_vars.get("ansible_play_batch", ()))
        libraries = packed(self._libraries_for(options))
        spy = py_spy.find(options.get("py_spy")) if "stacks" in SPECS[self.module] else None

        def execute(**internal: Any) -> dict[str, Any]:
            answer: dict[str, Any] = self._execute_module(
                module_name=f"cleanslate.gpu.{self.module}",
                module_args={**options, "_libraries": libraries, **internal},
                task_vars=task_vars,
                wrap_async=detached and not self._connection.has_native_async,
            )
            return answer

        try:
            with watched(self._connection, hosts) as token:
                sent: dict[str, Any] = {
                    "progress": None if detached or self._task.check_mode else token,
                    "ca_text": _ca_text(options),
                }
                sent.update(py_spy="" if detached else py_spy.machine_of(spy), asked_by=_asked_by(task_vars))
                answer = execute(_controller=sent)
                if spy and answer.get("py_spy_wanted"):
                    answer = execute(_controller={**sent, "py_spy": ""}, _py_spy=py_spy.packed(spy))
        except AnsibleConnectionFailure as error:
            if "_role" not in options:
                raise
            # For a role it is a row of the report, which Ansible would print twice more.
            return {"changed": False, "lost": str(error).strip().rpartition("\n")[2]}
        if not detached:
            self._remove_tmp_path(self._connection._shell.tmpdir)  # type: ignore[no-untyped-call]
        return answer

    def _libraries_for(self, options: dict[str, Any]) -> list[str]:
        needed = ["pynvml"] if "nvml_timeout" in SPECS[self.module] else []
        return [*needed, "proxmoxer"] if "vmid" in options else needed


def _asked_by(variables: dict[str, Any]) -> dict[str, str]:
    """Return who has asked, for the node's history. It is the caller's word, and no proof."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    names = {"playbook": "ansible_play_name", "awx_user": "awx_user_name", "awx_job": "awx_job_id"}
    known = {key: str(variables[name])[:200] for key, name in names.items() if name in variables}
    return {"user": user, "host": os.uname().nodename, **known}


def _ca_text(options: dict[str, Any]) -> str:
    path = options.get("ca_path") or os.environ.get("PROXMOX_CA_PATH")
    text = Path(path).read_text(errors="replace") if path and "vmid" in options and os.path.isfile(path) else ""
    return "" if "PRIVATE KEY" in text else text
