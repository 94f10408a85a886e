#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
module: _report_run
short_description: Internal. Write the report, and give each host its verdict
version_added: 1.1.0
description:
  - The collection's roles use it, on the controller. It is no public interface and may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
options:
  step:
    description: What to do.
    type: str
    choices: [begin, report, verdict, verdict_of_all, result]
    required: true
  whole:
    description: Whether to tell of the whole run, rather than of one role's work on one host.
    type: bool
"""

EXAMPLES = r"""
- name: Write the report, and give each host its verdict
  cleanslate.gpu._report_run:
    step: begin
"""
