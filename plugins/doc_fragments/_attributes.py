# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options: {}
notes:
  - An option that takes seconds also takes a duration, such as V(90s), V(10m) or V(1h30m).
attributes:
  check_mode:
    description: Can predict its change without making it.
    support: full
  diff_mode:
    description: Shows the state before and after.
    support: full
"""
