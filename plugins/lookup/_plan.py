# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
name: _plan
short_description: Internal. Which host calls which node, with which settings
version_added: 2.0.0
description:
  - The collection's roles use it. It may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  _terms:
    description: With V(own), it plans for this host alone.
"""

from typing import Any

from ..plugin_utils._modules.lookup import HostLookup
from ..plugin_utils._planning.plan import make_plan


class LookupModule(HostLookup):
    def find(self, terms: list[str]) -> list[Any]:
        hosts = [self.variables] if terms == ["own"] else self.hosts_with("_gpu_request", "ansible_play_hosts")
        return [make_plan([host["_gpu_request"] for host in hosts], self.variables["groups"])]
