# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  expect_gpus:
    description: Fail if the container has fewer cards than this.
    type: int
  cuda_probe:
    description:
      - Make a context on each card, allocate, write and read back, inside the container and under its confinement.
      - It needs Python and libcuda there, and is otherwise reported as not run.
    type: bool
    default: false
  need_gpus:
    description: Pass if this many of the cards are clean, healthy and unclaimed, and choose those that are closest to
      each other. No live job is ended for it.
    type: int
    version_added: 1.1.0
"""
