# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  _py_spy:
    description: Internal. The controller's py-spy.
    type: str
  stacks:
    description: Read each job's Python stacks with py-spy. Without them, fewer jobs can be shown to be hung.
    type: bool
    default: true
    version_added: 1.1.0
  py_spy:
    description: The path of py-spy for the node's architecture, on the controller or on the node. By default, the one
      that either has.
    type: str
    version_added: 1.1.0
"""
