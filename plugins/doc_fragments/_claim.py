# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  claim:
    description: A name under which the cards are held on the node once they have passed, until a job takes them.
      Other runs get V(claimed) meanwhile.
    type: str
    version_added: 1.1.0
"""

    SECONDS = r"""
options:
  claim_seconds:
    description: Seconds after which a claim ends if no job has taken the cards.
    type: raw
    default: 300
    version_added: 1.1.0
"""
