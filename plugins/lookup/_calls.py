# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
name: _calls
short_description: Internal. The module runs that this host is to start
version_added: 2.0.0
description:
  - The collection's roles use it. It may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  _terms:
    description: With V(moved), it returns those for the nodes to which containers have moved. With V(orders)
      and V(meeting), it returns those of the module gpu_run.
"""

from typing import Any

from ..plugin_utils._modules.lookup import HostLookup


class LookupModule(HostLookup):
    def find(self, terms: list[str]) -> list[Any]:
        progress = self.progress()
        if progress is None:
            return []
        if terms in (["orders"], ["meeting"]):
            return progress.due_orders(of_meeting=terms == ["meeting"])
        return progress.due_elsewhere() if terms == ["moved"] else progress.due()
