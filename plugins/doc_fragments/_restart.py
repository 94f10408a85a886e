# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  restart:
    description: When to restart the container. V(if_needed) does so only where signals have failed and it can help.
    type: str
    choices: [if_needed, never, always]
    default: if_needed
  shm:
    description: Whether the data in the container's C(/dev/shm) must survive a restart.
    type: str
    choices: [keep, discard]
    default: keep
  tmp:
    description: Whether the files in the container's C(/tmp) must survive a restart.
    type: str
    choices: [keep, discard]
    default: keep
    version_added: 1.2.0
  allow_pending:
    description: Restart although the start will commit pending changes to the container's config.
    type: bool
    default: false
  start_stopped:
    description: Start the container if somebody else has stopped it.
    type: bool
    default: false
  boot_command:
    description: A shell command, repeated inside the container after a start until it succeeds.
    type: str
"""
