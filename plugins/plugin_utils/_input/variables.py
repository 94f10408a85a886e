# SPDX-License-Identifier: GPL-3.0-or-later
"""Reading a host's variables from Ansible."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from ansible import context
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.vars import load_extra_vars

from ...module_utils._model.errors import Refusal, bad_input
from ...module_utils._request.specs import SPECS
from .._output.advice import Adviser
from .._output.delivery import Audience, parse_audience
from . import survey
from .request import HostRequest, make_request
from .roles import PREFIX, ROLE_DEFAULTS, variable_of
from .settings import ENVIRONMENT, Lookup, setting_of, typed_setting

_DEFAULTS_KEYS = {"group/cleanslate.gpu.proxmox": "", **{f"cleanslate.gpu.{name}": name for name in reversed(SPECS)}}


def reader(variables: Mapping[str, Any], templar: Any) -> Lookup:
    def variable(name: str) -> Any:
        try:
            return templar.template(variables[name]) if name in variables else None
        except AnsibleError as error:
            secret = name.removeprefix(PREFIX) in ENVIRONMENT or name.endswith(("launch_env", "notify", "notify_users"))
            raise bad_input(f"{name} cannot be evaluated" + ("" if secret else f": {error}")) from None

    return variable


class ControllerAction(ActionBase):
    """An action that needs no host, and reads the variables of its own or of another."""

    _supports_check_mode = True
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        self.host = str(self.variables["inventory_hostname"])
        self.variable = reader(self.variables, self._templar)
        return {"changed": False}

    @cached_property
    def extra(self) -> Mapping[str, Any]:
        """Return the variables from -e. A host's variables do not say where each comes from."""
        found: Mapping[str, Any] = load_extra_vars(self._loader)
        return found

    def adviser(self, *, from_any_folder: bool = False) -> Adviser:
        """Return the adviser for the way in which this playbook was started."""
        return Adviser(
            self.variables,
            context.CLIARGS,
            self.extra,
            files_about_a_run=self._files_about_a_run(),
            from_any_folder=from_any_folder,
        )

    def _files_about_a_run(self) -> list[str]:
        """Return the options such as -e @run.yml whose file sets a variable of a launch or of a run."""
        files = (typed for typed in context.CLIARGS.get("extra_vars") or () if typed.startswith("@"))
        return [
            typed
            for typed in files
            if any(str(name).startswith(("gpu_run", "gpu_launch_")) for name in self._loader.load_from_file(typed[1:]))
        ]

    @cached_property
    def outside_the_play(self) -> Mapping[str, Any]:
        """Return this host's variables from the inventory, its facts and -e."""
        found: Mapping[str, Any] = self.variables["hostvars"][self.host]
        return found

    @property
    def in_lockstep(self) -> bool:
        """Tell whether the hosts of a batch take each task together."""
        return str(self._task.play.strategy).endswith(("linear", "debug"))

    def is_set(self, setting: str, variables: Mapping[str, Any]) -> bool:
        """Tell whether a setting comes from the user, and not from the role's defaults."""
        name = variable_of(setting)
        differs = variables.get(name, ROLE_DEFAULTS[setting]) != ROLE_DEFAULTS[setting]
        return differs or name in self.outside_the_play

    def request(self, host: str, defaults: Mapping[str, Any], only: Collection[str] | None = None) -> HostRequest:
        """Check a host's variables. For another host it is a forecast, as it may not have reached the role.

        With `only`, no other settings are read.
        """
        answered, setting = self._lookups(host)
        chosen: Lookup = setting if only is None else lambda name: setting(name) if name in only else None
        request = make_request(host, answered, chosen, defaults, os.environ)
        request.asks_every_node = self._is_given_to_the_playbook("vmid", "vmid")
        request.changes_retries = self._is_given_to_the_playbook("launch_retries", "gpu_launch_retries")
        return request

    def audience(self, host: str) -> Audience:
        """Return who gets the messages about the containers that have this host's settings."""
        _variable, setting = self._lookups(host)
        notify = typed_setting("notify", setting)
        try:
            return parse_audience(notify, typed_setting("notify_users", setting))
        except Refusal:  # a pass that was refused for it still tells of the runs that are down
            return parse_audience(notify, None)

    def _is_given_to_the_playbook(self, name: str, own_name: str) -> bool:
        """Tell whether a variable's value is not the inventory's. A survey's blank answer leaves it to that."""
        is_typed = own_name in self.extra or survey.is_answer(self.extra.get(survey.PREFIX + name))
        return is_typed or own_name not in self.outside_the_play

    def _lookups(self, host: str) -> tuple[Lookup, Lookup]:
        """Return the functions that give a host's variable and its setting, by name. A survey's answer comes first."""
        variables, variable = self._variables_of(host)
        weak = self._module_defaults

        def answered(name: str, own_name: str) -> Any:
            if survey.is_answer(answer := variable(survey.PREFIX + name)):
                return answer
            # A survey of the user's own has no other way to leave a question open.
            left_blank = survey.job_of(variables) and self.extra.get(own_name) == ""
            # The settings know a role's default too. Some are look-ups, which would cost every host 5 ms each.
            untouched = name in ROLE_DEFAULTS and not self.is_set(name, variables)
            return None if left_blank or untouched else variable(own_name)

        def setting(name: str) -> Any:
            value = answered(name, variable_of(name))
            return weak[name] if name in weak and value in (None, "") else value

        return (lambda name: answered(name, name)), setting

    def _variables_of(self, host: str) -> tuple[Mapping[str, Any], Lookup]:
        """Return a host's variables, and the function that evaluates one of them."""
        if host == self.host:
            return self.variables, self.variable
        variables = self._foreseen_variables(host)
        return variables, reader(variables, self._templar.copy_with_new_env(available_variables=variables))

    def _foreseen_variables(self, host: str) -> dict[str, Any]:
        """Return another host's inventory variables, over those that this host has from the play and the roles."""
        own = self.outside_the_play
        theirs = self.variables["hostvars"][host]
        found = {name: value for name, value in self.variables.items() if name not in own or name == "groups"}
        for name in (name for name in theirs if name != "groups" and not name.startswith("_gpu_")):
            with contextlib.suppress(AnsibleError):  # it may rest on a variable of the play
                found[name] = theirs[name]
        return found

    @cached_property
    def _module_defaults(self) -> dict[str, Any]:
        """Return the task's module_defaults by setting.

        Left to Ansible, they would lose to the roles' own defaults, and be unknown to the plan.
        """
        given = {key: options for layer in self._task.module_defaults or () for key, options in layer.items()}
        options_of = reader(given, self._templar)
        return {
            setting_of(module, option): value
            for key, module in _DEFAULTS_KEYS.items()
            for option, value in (options_of(key) or {}).items()
        }
