# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
name: _count
short_description: Internal. Where in the whole play a live job may be ended
version_added: 2.0.0
description:
  - The collection's roles use it. It may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
"""

from typing import Any

from ..plugin_utils._modules.lookup import HostLookup
from ..plugin_utils._planning import guards


class LookupModule(HostLookup):
    def find(self, terms: list[str]) -> list[Any]:  # noqa: ARG002
        hosts = self.hosts_with("_gpu_survey", "ansible_play_hosts_all")
        return [guards.count([host["_gpu_survey"] for host in hosts], self.variables["_gpu_survey"])]
