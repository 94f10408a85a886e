# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
name: _rounds
short_description: Internal. The next round of orders for the module gpu_run
version_added: 2.0.0
description:
  - The collection's roles use it. It may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
"""

from typing import Any

from ..module_utils._model.row_types import Row
from ..plugin_utils._modules.lookup import HostLookup
from ..plugin_utils._planning.calls import Call
from ..plugin_utils._planning.progress import HostProgress
from ..plugin_utils._planning.rounds import next_round


class LookupModule(HostLookup):
    def find(self, terms: list[str]) -> list[Any]:  # noqa: ARG002
        this_host = HostProgress(self.variables)
        calls: dict[str, Call] = {}
        answers: dict[str, dict[str, Row]] = {}
        for host in self.callers():
            calls.update(host.calls_by_id())
            answers.update(host.answers_to_orders())
        return [vars(next_round(this_host.invocation, calls, this_host.rounds, answers))]
