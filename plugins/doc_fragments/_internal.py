# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  _controller:
    description: Internal. What the action plugin knows from the inventory and from earlier steps.
    type: dict
attributes:
  check_mode:
    description: Can predict its change without making it.
    support: full
  diff_mode:
    description: Shows the state before and after.
    support: full
"""
