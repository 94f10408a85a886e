# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  live_jobs:
    description:
      - What to do about a job that is alive. Leftovers of dead jobs are always ended.
      - V(end) ends it, V(fail) reports C(busy), V(wait) waits up to O(timeout) for it to finish.
      - V(end_hung) ends it only if it is hung, and V(end_idle) also if it is unused for O(idle_after).
      - Without it, V(end) holds; but not inside an LXC container, where the tag C(gpu-hold) cannot be read.
    type: str
    choices: [end, end_hung, end_idle, fail, wait]
  spare_newer_than:
    description: Spare jobs that started after this time, given in ISO 8601 with a zone or as seconds since the epoch.
    type: raw
  end_pattern:
    description:
      - Also end torch processes that have no GPU context yet, if their command line matches this regular expression.
    type: str
"""

    ENDING = r"""
options:
  grace:
    description: Seconds for a job to save after SIGTERM. It stretches, up to tenfold, while the job writes files.
    type: raw
    default: 30
  release_wait:
    description: Seconds for a killed holder that is still working on its exit.
    type: raw
    default: 90
  timeout:
    description: Seconds for everything after the grace. It also bounds a wait for a live job or for another run.
    type: raw
    default: 300
  ready_wait:
    description: Seconds for a card's NVLink fabric to complete.
    type: raw
    default: 30
  hung_grace:
    description: Seconds after SIGTERM for a job that has been stalled, or unused and asleep, for longer than O(grace).
      If it wakes, it gets the whole grace.
    type: raw
    default: 2
    version_added: 1.1.0
"""
