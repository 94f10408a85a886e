# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
name: _breaker
short_description: Internal. Whether a rollout must stop
version_added: 2.0.0
description:
  - The collection's roles use it. It may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
"""

from typing import Any

from ..plugin_utils._modules.lookup import HostLookup
from ..plugin_utils._planning import guards
from ..plugin_utils._planning.progress import HostProgress


class LookupModule(HostLookup):
    def find(self, terms: list[str]) -> list[Any]:  # noqa: ARG002
        hosts = [HostProgress(host) for host in self.hosts_with("_gpu_plan", "ansible_play_hosts_all")]
        rows = (row for host in hosts for call in host.calls() for row in call.rows.values())
        return [bool(hosts and guards.breaker(rows, hosts[0].invocation.settings["max_fail_percent"]))]
