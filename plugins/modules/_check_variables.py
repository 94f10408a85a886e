#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
module: _check_variables
short_description: Internal. Check a host's variables
version_added: 1.1.0
description:
  - The collection's roles use it, on the controller. It is no public interface and may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  step:
    description: What to do.
    type: str
    choices: [request_of_host]
    required: true
  run:
    description: The playbook or the role.
    type: str
  defaults:
    description: The playbook's own defaults.
    type: dict
"""

EXAMPLES = r"""
- name: Check a host's variables
  cleanslate.gpu._check_variables:
    step: request_of_host
"""
