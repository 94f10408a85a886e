# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
name: _survey
short_description: Internal. What this host's look for live jobs has found
version_added: 2.0.0
description:
  - The collection's roles use it. It may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
"""

from typing import Any

from ..plugin_utils._modules.lookup import HostLookup
from ..plugin_utils._planning.progress import HostProgress


class LookupModule(HostLookup):
    def find(self, terms: list[str]) -> list[Any]:  # noqa: ARG002
        progress = HostProgress(self.variables, counting=True)
        return [
            {"host": progress.host, "invocation": vars(progress.invocation), "calls": list(map(vars, progress.calls()))}
        ]
