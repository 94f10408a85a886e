# SPDX-License-Identifier: GPL-3.0-or-later
"""A host's variables, as a checked request. A refusal is returned, so that the report can tell it."""

from __future__ import annotations

import contextlib
import hashlib
import time
from typing import Any

from ansible import context

from ..module_utils._model.errors import Refusal, problem_of
from ..plugin_utils._input import slips, survey
from ..plugin_utils._input.request import HostRequest
from ..plugin_utils._input.settings import ENVIRONMENT
from ..plugin_utils._input.variables import ControllerAction
from ..plugin_utils._output import files
from ..plugin_utils._planning.invocation import LAUNCH, Invocation
from ..plugin_utils._planning.progress import HostProgress

_TO_REACH_AND_TELL = (
    "via",
    "node",
    "match_tags",
    "match_names",
    "notify",
    "launch_retries",
    *ENVIRONMENT,
)


class ActionModule(ControllerAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result = super().run(tmp, task_vars)
        invocation = self._new_invocation()
        request = HostRequest()
        earlier = self._continue_earlier_role(invocation)
        try:
            if self.host == self.variables["ansible_play_batch"][0]:
                files.write_refusal(
                    files.paths(self.variable), invocation.name, files.UNFINISHED, check_mode=invocation.check_mode
                )
            request = self._checked_request(invocation)
        except Refusal as refusal:
            invocation.error = problem_of(refusal)
            request = self._request_to_tell() if invocation.kind.watches else request
        launch = request.launch if invocation.launches else {}
        launch = {"then": {LAUNCH: launch}} if LAUNCH in invocation.then else launch
        return {
            **result,
            "host": self.host,
            # Ansible removes a key named `invocation` from a registered result.
            "own_invocation": vars(invocation),
            "request": vars(request),
            # What the tasks add to a call's options. No credential goes into a container.
            "secrets": {"inside": launch, "node": {**request.login, **launch}},
            "earlier": earlier,
            "neighbours": {}
            if invocation.playbook or not request.vmids or request.is_container
            else self._containers(),
        }

    def _new_invocation(self) -> Invocation:
        variables = self.variables
        arguments = self._task.args
        hosts = variables["ansible_play_hosts_all"]
        play = hashlib.sha256(" ".join([variables["ansible_play_name"], *hosts]).encode(errors="replace")).hexdigest()
        invocation = Invocation(
            str(arguments["invocation"]), time.time(), bool(self._task.check_mode), list(arguments["then"]), play[:12]
        )
        invocation.awx_job = survey.job_of(variables)
        invocation.sliced = survey.is_slice(variables)
        invocation.has_other_hosts = len(hosts) > 1
        in_batches = len(variables["ansible_play_batch"]) < len(variables["ansible_play_hosts"])
        invocation.in_turns = in_batches or (invocation.has_other_hosts and not self.in_lockstep)
        return invocation

    def _continue_earlier_role(self, invocation: Invocation) -> list[dict[str, Any]]:
        """Number the invocation, and return the calls of the role before it if it builds on those."""
        if "_gpu_plan" not in self.variables:
            return []
        before = HostProgress(self.variables)
        invocation.number = before.invocation.number + 1
        if before.invocation.play != invocation.play or before.invocation.name not in invocation.kind.continues:
            return []
        invocation.started = before.invocation.started
        return list(map(vars, before.calls()))

    def _checked_request(self, invocation: Invocation) -> HostRequest:
        slips.refuse_cut_value(context.CLIARGS.get("extra_vars") or ())
        slips.refuse_misspelt(self.variables)
        request = self.request(self.host, self._task.args["defaults"])
        if request.settings["launch_together"] and invocation.launches:
            slips.refuse_what_cannot_be_together(request.settings, invocation.name)
        passed = [*self.extra, *self._task.get_vars(), *self._task.get_include_params()]
        in_the_play = (name for name in self.variables if name not in self.outside_the_play)
        if found := slips.unprefixed(passed, in_the_play, lambda setting: self.is_set(setting, self.variables)):
            request.settings, note = slips.cautious(request.settings, found)
            invocation.notes.append(note)
        return request

    def _request_to_tell(self) -> HostRequest:
        """Return a request with which a refused pass can still tell the owners of the runs that are down."""
        for only in ((*_TO_REACH_AND_TELL, "notify_users"), _TO_REACH_AND_TELL):  # one user's URL may be the fault
            with contextlib.suppress(Refusal):
                return self.request(self.host, self._task.args["defaults"], only=only)
        return HostRequest()

    def _containers(self) -> dict[str, dict[str, Any]]:
        """Return the requests of the play's containers, whose own settings outrank those of their node."""
        found = {}
        for host in self.variables["ansible_play_hosts_all"]:
            with contextlib.suppress(Refusal):  # it is refused when that host gets there
                if "proxmox_vmid" in self.variables["hostvars"][host]:
                    found[host] = vars(self.request(host, {}))
        return found
