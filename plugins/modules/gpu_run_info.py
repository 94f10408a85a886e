#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_run_info
short_description: Tell how the training runs of a container stand
version_added: 2.0.0
description:
  - Lists the runs that this collection has launched or taken on, each with its state, its attempts and the end of its
    log. A run that has crashed is no failure of this task.
  - It ends and starts nothing. It leaves a note on the node, from which the next look measures unused time.
  - Runs as root on the node. Without O(vmid), it lists the runs of the machine itself.
author: The cleanslate.gpu maintainers (!UNKNOWN)
extends_documentation_fragment:
  - cleanslate.gpu._attributes
  - cleanslate.gpu._options.run_info
  - cleanslate.gpu._options.internal
  - cleanslate.gpu._options.proxmox
  - cleanslate.gpu._options.cards
  - cleanslate.gpu._options.jobs
  - cleanslate.gpu._options.stacks
"""

EXAMPLES = r"""
- name: Wait until the training is no longer running
  cleanslate.gpu.gpu_run_info:
    vmid: 200
    name: train
  register: training
  until: training.runs[0].state != 'running'
  retries: 1000
  delay: 60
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
  sample: running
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
from ..module_utils._commands.gpu_run_info import run


def main() -> None:
    run_module("gpu_run_info", run)


if __name__ == "__main__":
    main()
