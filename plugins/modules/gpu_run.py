#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_run
short_description: Stop, start, restart or forget a training run
version_added: 2.0.0
description:
  - Acts on one run that M(cleanslate.gpu.pct_gpu_launch) has launched, with all its processes, and on no other job.
  - Before it starts the run, it clears and verifies the cards that the run uses. If somebody else has taken one, it
    fails and ends nothing.
  - Runs as root on the node. With credentials, it needs C(VM.PowerMgmt), and C(VM.Console) to start a run.
  - For a run on several machines, use the playbook C(gpu_runs.yml).
author: The cleanslate.gpu maintainers (!UNKNOWN)
extends_documentation_fragment:
  - cleanslate.gpu._attributes
  - cleanslate.gpu._options.run
  - cleanslate.gpu._options.internal
  - cleanslate.gpu._options.proxmox
  - cleanslate.gpu._options.cards
  - cleanslate.gpu._options.jobs
  - cleanslate.gpu._options.stacks
  - cleanslate.gpu._options.claim_seconds
  - cleanslate.gpu._options.ending
  - cleanslate.gpu._options.restart
"""

EXAMPLES = r"""
- name: Stop the training for good
  cleanslate.gpu.gpu_run:
    vmid: 200
    name: train
    state: stopped

- name: Have it running, with three retries
  cleanslate.gpu.gpu_run:
    vmid: 200
    name: train
    state: started
    retries: 3
"""

RETURN = r"""
containers:
  description: One row for each container. With a single container, the row's keys are also at the top level.
  returned: unless an option is refused
  type: list
  elements: dict
  sample: [{node: pve1, vmid: 200}]
reason:
  description: The reason code, such as V(clean), V(busy) or V(cannot_verify).
  returned: always
  type: str
  sample: launched
advice:
  description: The next command to try.
  returned: on failure
  type: str
runs:
  description: The runs, newest first. Each has C(name), C(state), C(why), C(attempt), C(retries_left), C(wanted),
    C(gpus), C(log), C(log_tail) and C(attempts), among others.
  returned: for a single container
  type: list
  elements: dict
  sample: [{name: train, state: running, attempt: 2, retries_left: 1, wanted: true, gpus: [0, 1]}]
"""

from ..module_utils._ansible import run_module
from ..module_utils._commands.gpu_run import run


def main() -> None:
    run_module("gpu_run", run)


if __name__ == "__main__":
    main()
