# SPDX-License-Identifier: GPL-3.0-or-later
"""Each host: its variables, as a checked request."""

from __future__ import annotations

import hashlib
import time
from typing import Any

from ansible.utils.vars import load_extra_vars

from ..module_utils._core.errors import Refusal
from ..plugin_utils._input import slips
from ..plugin_utils._input.request import HostRequest
from ..plugin_utils._input.settings import credentials
from ..plugin_utils._input.variables import ControllerAction
from ..plugin_utils._output import awx
from ..plugin_utils._planning.rows import problem_of
from ..plugin_utils._planning.run import Run


class ActionModule(ControllerAction):
    def request_of_host(self) -> dict[str, Any]:
        run, request = self._next_run(), HostRequest()
        # A host's variables do not say which of them came from -e.
        extra = load_extra_vars(self._loader)
        try:
            slips.refuse_cut_value(extra)
            slips.refuse_misspelt(self.variables)
            request = self.request(self.host, self._task.args["defaults"])
            if run.kind.playbook and (strays := slips.strays(extra, self.is_set)):
                request.settings, note = slips.cautious(request.settings, strays)
                run.notes.append(note)
        except Refusal as refusal:
            run.error = problem_of(refusal)
        return {"run": vars(run), "request": vars(request), "no_login": credentials(lambda _: None, {})}

    def _next_run(self) -> Run:
        words = [self.variables["ansible_play_name"], *self.variables["ansible_play_hosts_all"]]
        play = hashlib.sha256(" ".join(words).encode(errors="replace")).hexdigest()[:12]
        run = Run(str(self._task.args["run"]), time.time(), bool(self._task.check_mode), play)
        run.awx_job, run.sliced = awx.job_of(self.variables), awx.is_slice(self.variables)
        earlier = self.registered("request").get("run")
        if earlier and earlier["play"] == play:
            run.number = earlier["number"] + 1
            run.started = earlier["started"] if earlier["name"] in run.kind.continues else run.started
        return run
