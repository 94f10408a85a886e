#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
module: run_stage
short_description: Internal. The stages of a run that happen on the controller
version_added: 1.0.0
description:
  - The collection's roles use it. It is no public interface and may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  stage:
    description: The stage.
    type: str
    choices: [plan, confirm, breaker, report]
    required: true
"""

EXAMPLES = r"""
- name: Show and write the report
  cleanslate.gpu.run_stage:
    stage: report
"""
