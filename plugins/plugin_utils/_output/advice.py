# SPDX-License-Identifier: GPL-3.0-or-later
"""Advice that works as it is printed: as whole commands for a terminal, or in the words of AWX."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...module_utils._model.advice import ITS_NODE, THIS_HOST, Advice, Part, Playbook, Terminal, bare_command, parts_of
from ...module_utils._model.row_types import Row
from .._input import survey

_THE_WAY = ("gpu_reset_via", "gpu_reset_node")  # the variables that say how a container is reached
_ACT_ON_ANY_RUN = ("gpu_runs.yml", "watchdog.yml")
_COLLECTION_ROOT = Path(__file__).resolve().parents[3]
_TEMPLATES = {
    "reset_training_node.yml": 'the template "GPU reset"',
    "reset_fleet.yml": 'the template "GPU fleet reset"',
    "prelaunch.yml": 'the template "GPU pre-launch"',
    "relaunch.yml": 'the workflow "GPU gate and launch"',
    "gpu_status.yml": 'the template "GPU status"',
    "gpu_runs.yml": 'the template "GPU runs"',
    "gpu_history.yml": 'the template "GPU history"',
    "watchdog.yml": 'the template "GPU watchdog"',
}


class Adviser:
    """Spells advice for the way in which this playbook was started."""

    def __init__(
        self,
        variables: Mapping[str, Any],
        arguments: Mapping[str, Any],
        extra_variables: Mapping[str, Any],
        *,
        files_about_a_run: Collection[str] = (),
        from_any_folder: bool = False,
    ) -> None:
        """Note how this playbook was started.

        `arguments` are those of the command line, and `extra_variables` is what its -e options have set.
        `files_about_a_run` are the options such as @run.yml that set a variable of a launch or of a run. The reader of
        a message is not in the playbook's folder, and needs commands that work `from_any_folder`.
        """
        self._from_any_folder = from_any_folder
        self._under_awx = bool(survey.job_of(variables))
        self._has_one_host = len(variables["groups"]["all"]) == 1
        words = ["ansible-playbook"]
        for source in variables.get("ansible_inventory_sources") or ():
            words += ["-i", source]
        if arguments.get("remote_user"):
            words += ["-u", arguments["remote_user"]]
        if arguments.get("become"):
            words.append("--become")
        # A file given with -e is repeated, as it may hold the credentials. Of the typed variables, only _THE_WAY is.
        self._files = [typed for typed in arguments.get("extra_vars") or () if typed.startswith("@")]
        self._files_about_a_run = files_about_a_run
        self._command_start = words
        self._way = {name: str(extra_variables[name]) for name in _THE_WAY if name in extra_variables}

    def spell(self, advice: Advice, row: Row | None = None, owners: Sequence[str] = ()) -> str:
        """Spell advice about the container of `row`, for which the inventory hosts `owners` have asked."""
        parts = [self._fitted(part, row or {}) for part in parts_of(advice)]
        vmid = str((row or {}).get("vmid") or "")
        if self._under_awx:
            return "".join(_for_awx(part, vmid) for part in parts)

        def command(wanted: Playbook) -> list[str]:
            if wanted["host"]:
                return [*bare_command(wanted)[:-1], self._path_of(wanted["name"])]
            # Another node may have the same id, and only these hosts have the container's own settings.
            is_limited = owners and wanted["variables"].get("vmid", "") == vmid and not self._has_one_host
            limit = ["--limit", ",".join(dict.fromkeys(owners))] if is_limited else []
            return [*self._command_start, *self._files_for(wanted["name"]), *limit, self._path_of(wanted["name"])]

        return Terminal(command, vmid or "VMID").spell(parts)

    def _files_for(self, playbook: str) -> list[str]:
        """Return the -e options that repeat this playbook's files, but none that could give orders to another run."""
        may_mean_another_run = self._from_any_folder or playbook in _ACT_ON_ANY_RUN
        words = []
        for typed in self._files:
            if not (may_mean_another_run and typed in self._files_about_a_run):
                absolute = f"@{os.path.abspath(os.path.expanduser(typed[1:]))}"
                words += ["-e", absolute if self._from_any_folder else typed]
        return words

    def _fitted(self, part: Part, row: Row) -> Part:
        """Return the piece of advice. A playbook gets the host, the id and the way that lead to the row's container."""
        if isinstance(part, str) or part["kind"] != "playbook":
            return part
        if part["host"]:
            names = {THIS_HOST: row.get("host", THIS_HOST), ITS_NODE: row.get("node", ITS_NODE)}
            return {**part, "host": names.get(part["host"], part["host"])}
        target = {"vmid": str(row["vmid"])} if row.get("vmid") else {}
        way = {"gpu_reset_via": "host"} if row.get("backend") == "host" else self._way
        return {**part, "variables": {**target, **way, **part["variables"]}}

    def _path_of(self, playbook: str) -> str:
        """Return what to type for the playbook: its path in a clone, or its full name in an installed collection."""
        if not (_COLLECTION_ROOT / "collections").is_dir():  # only a clone has that folder
            return f"cleanslate.gpu.{playbook.removesuffix('.yml')}"
        path = str(_COLLECTION_ROOT / playbook)
        return path if self._from_any_folder else min(os.path.relpath(path), path, key=len)


def _for_awx(part: Part, vmid: str) -> str:
    """Spell one piece of advice for somebody who has no command line."""
    if isinstance(part, str):
        return part
    if part["kind"] == "variables":
        return _named(part["values"])
    if part["kind"] == "playbook":
        template = _TEMPLATES.get(part["name"], part["name"])
        return f"{template} (with {_named(part['variables'])})" if part["variables"] else template
    value = part["value"]
    return {
        "package": f"add {value} to the execution environment",
        "upgrade": f"build the execution environment with a newer {value}",
        "host": f"{value} in the inventory",
        "limit": f"the job's limit {value}".strip(),
        "verbosity": "verbosity 3",
        "vmid": vmid or "VMID",
    }[part["kind"]]


def _named(values: Mapping[str, str]) -> str:
    pairs = " and ".join(f"`{name}: {value}`" for name, value in values.items())
    return f"the variables {pairs}" if len(values) > 1 else f"the variable {pairs}"
