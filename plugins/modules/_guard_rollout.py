#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
module: _guard_rollout
short_description: Internal. Count live jobs, and stop a rollout that fails
version_added: 1.1.0
description:
  - The collection's roles use it, on the controller. It is no public interface and may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  step:
    description: What to do.
    type: str
    choices: [uncounted, count, apply_count, breaker]
    required: true
"""

EXAMPLES = r"""
- name: Count live jobs, and stop a rollout that fails
  cleanslate.gpu._guard_rollout:
    step: uncounted
"""
