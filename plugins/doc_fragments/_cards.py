# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  gpus:
    description:
      - Only these of the container's cards, by the node's index, a range such as V(1-7), or UUID. All if not given.
    type: raw
  tolerance_mib:
    description: MiB that pass as a driver's idle floor, and only while nothing holds the card. At most 256.
    type: int
    default: 4
  nvml_timeout:
    description: Seconds after which NVML counts as hanging.
    type: raw
    default: 30
"""
