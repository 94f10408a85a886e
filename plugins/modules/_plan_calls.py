#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
module: _plan_calls
short_description: Internal. Plan the calls that each host makes
version_added: 1.1.0
description:
  - The collection's roles use it, on the controller. It is no public interface and may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  step:
    description: What to do.
    type: str
    choices: [plan, own_part, follow_survey, follow_reset]
    required: true
"""

EXAMPLES = r"""
- name: Plan the calls that each host makes
  cleanslate.gpu._plan_calls:
    step: plan
"""
