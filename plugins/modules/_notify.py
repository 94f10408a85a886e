#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _notify
short_description: Internal. Delivers one host's events to the URLs of gpu_reset_notify, for the collection's roles
version_added: 1.2.0
description:
  - It runs on the controller alone. Its options may change in any release.
author: The cleanslate.gpu maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
"""
