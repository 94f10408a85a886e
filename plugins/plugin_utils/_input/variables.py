# SPDX-License-Identifier: GPL-3.0-or-later
"""What the actions on the controller read from Ansible: variables, and the results that the roles have registered."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ...module_utils._core.errors import bad_input
from ...module_utils._options import ENVIRONMENT, SPECS
from .._output import awx
from .._planning import progress as steps
from .._planning.calls import Call, Inventory
from .._planning.run import Part, Run
from .request import HostRequest, make_request
from .settings import PREFIX, ROLE_DEFAULTS, Lookup, setting_of, variable_of

_DEFAULTS_KEYS = {"group/cleanslate.gpu.proxmox": "", **{f"cleanslate.gpu.{name}": name for name in reversed(SPECS)}}

# Ansible imports this before it forks a task. As Python advises, the forks then need not go through its objects.
gc.freeze()


def reader(variables: Mapping[str, Any], templar: Any) -> Lookup:
    def variable(name: str) -> Any:
        try:
            return templar.template(variables[name]) if name in variables else None
        except AnsibleError as error:
            secret = name.removeprefix(PREFIX) in ENVIRONMENT or name == "gpu_launch_env"
            raise bad_input(f"{name} cannot be evaluated" + ("" if secret else f": {error}")) from None

    return variable


class ControllerAction(ActionBase):
    """An action that needs no host. Subclasses have a method for each value of the option `step`."""

    _supports_check_mode = True
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        self.host = str(self.variables["inventory_hostname"])
        self.variable = reader(self.variables, self._templar)
        self._others: dict[str, Mapping[str, Any]] = {self.host: self.variables}
        return {"changed": False, **getattr(self, self._task.args["step"])()}

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.variables["groups"])

    def registered(self, name: str, host: str = "") -> Mapping[str, Any]:
        host = host or self.host
        if host not in self._others:
            self._others[host] = self.variables["hostvars"][host]
        found: Mapping[str, Any] = self._others[host].get(f"_gpu_{name}") or {}
        return found

    def results(self, run: Run, host: str = "") -> steps.Results:
        return {step: self.registered(step, host) for step in run.kind.steps}

    def part(self, host: str = "") -> Part | None:
        """A host's part of the plan, with the results of all its steps."""
        part = Part.load(self.registered("part", host))
        return part and steps.advanced(part, self.results(part.run, host))

    def host_before_batch(self) -> str:
        """Under `serial`, the last host of the previous batch."""
        hosts = self.variables["ansible_play_hosts_all"]
        return str(hosts[max(hosts.index(self.variables["ansible_play_batch"][0]) - 1, 0)])

    def is_set(self, setting: str) -> bool:
        """By the user, rather than by the role's defaults."""
        name = variable_of(setting)
        differs = self.variables.get(name, ROLE_DEFAULTS[setting]) != ROLE_DEFAULTS[setting]
        return differs or name in self._own_inventory_variables

    def request(self, host: str, defaults: Mapping[str, Any]) -> HostRequest:
        """Of another host, a forecast: it has not reached the role, so the play's variables for it are not known."""
        variables, variable, weak = self.variables, self.variable, self._module_defaults
        if host != self.host:
            variables = self._foreseen_variables(host)
            variable = reader(variables, self._templar.copy_with_new_env(available_variables=variables))

        def setting(name: str) -> Any:
            # The defaults of these only look at the environment, and each look-up costs every host 5 ms.
            untouched = name in ENVIRONMENT and variables.get(PREFIX + name) == ROLE_DEFAULTS[name]
            if awx.is_answer(answer := variable(awx.SURVEY_PREFIX + name)):
                return answer
            value = None if untouched else variable(variable_of(name))
            return weak[name] if name in weak and (value in (None, "") or not self.is_set(name)) else value

        def plain(name: str) -> Any:
            answer = variable(awx.SURVEY_PREFIX + name)
            return answer if awx.is_answer(answer) else variable(name)

        return make_request(host, plain, setting, defaults, os.environ)

    @cached_property
    def _own_inventory_variables(self) -> Mapping[str, Any]:
        found: Mapping[str, Any] = self.variables["hostvars"][self.host]
        return found

    def _foreseen_variables(self, host: str) -> dict[str, Any]:
        """Its own from the inventory, over those that this host has from the play and the roles."""
        own, theirs = self._own_inventory_variables, self.variables["hostvars"][host]
        found = {name: value for name, value in self.variables.items() if name not in own or name == "groups"}
        for name in (name for name in theirs if name != "groups" and not name.startswith("_gpu_")):
            with contextlib.suppress(AnsibleError):  # it may rest on a variable of the play
                found[name] = theirs[name]
        return found

    @cached_property
    def _module_defaults(self) -> dict[str, Any]:
        """By setting. Left to Ansible, they would lose to the roles' own defaults, and be unknown to the plan."""
        given = {key: options for layer in self._task.module_defaults or () for key, options in layer.items()}
        options_of = reader(given, self._templar)
        return {
            setting_of(module, option): value
            for key, module in _DEFAULTS_KEYS.items()
            for option, value in (options_of(key) or {}).items()
        }


def planned_calls(plan: Mapping[str, Any], caller: str) -> list[Call]:
    return [Call(**call) for call in plan["calls"].get(caller, ())]
