# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  keep:
    description: Jobs to leave running. Each item is a text in the job's command line, a notebook's name, V(user:NAME),
      V(unit:NAME), V(container:VMID) or V(container:node). If nothing else holds the cards, the result is ready with
      the reason V(kept). An item that matches nothing is refused, unless it is written V(optional:ITEM).
    type: raw
    version_added: 1.1.0
  only:
    description: The only jobs to end, named as in O(keep) but never by container. All other live jobs count as
      kept. Leftovers of dead jobs are ended in any case.
    type: raw
    version_added: 1.1.0
  tolerance_mib:
    description: MiB that pass as a driver's idle floor, and only while nothing holds the card. At most 256.
    type: int
    default: 4
  hung_after:
    description: A job that has been stalled for this many seconds is hung.
    type: raw
    default: 600
    version_added: 1.1.0
  idle_after:
    description: Seconds for which a job may send its cards no work before its row has C(idles). If it has done no other
      work for as long, a reset with C(live_jobs=end_idle) ends it.
    type: raw
    default: 1800
"""

    NVML = r"""
options:
  gpus:
    description:
      - Only these of the container's cards, by the node's index, a range such as V(1-7), or UUID. All if not given.
    type: raw
  nvml_timeout:
    description: Seconds after which NVML counts as hanging.
    type: raw
    default: 30
"""
