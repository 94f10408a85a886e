# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  then:
    description: Further steps in the same module run, by the names of their modules. They run in this order, and
      the verification runs whenever one is given.
    type: dict
    version_added: 1.2.0
    suboptions:
      torchinductor_cache_purge:
        description: The options of M(cleanslate.gpu.torchinductor_cache_purge) that are its own.
        type: dict
        suboptions:
          purge:
            description: As in that module.
            type: str
            choices: [always, if_corrupt]
            default: always
          kinds:
            description: As in that module.
            type: list
            elements: str
            choices: [inductor, triton, extensions, vllm, cuda, flashinfer]
            default: [inductor, triton]
          paths:
            description: As in that module.
            type: list
            elements: str
          network:
            description: As in that module.
            type: bool
            default: false
          shm_debris:
            description: As in that module.
            type: bool
            default: false
          shm_min_age:
            description: As in that module.
            type: raw
            default: 300
          timeout:
            description: As in that module.
            type: raw
            default: 300
      gpu_memory_assert:
        description: The options of M(cleanslate.gpu.gpu_memory_assert) that are its own.
        type: dict
        suboptions:
          wait:
            description: As in that module.
            type: raw
            default: 0
          expect_gpus:
            description: As in that module.
            type: int
          cuda_probe:
            description: As in that module.
            type: bool
      pct_gpu_launch:
        description: The options of M(cleanslate.gpu.pct_gpu_launch) that are its own.
        type: dict
        suboptions:
          command:
            description: As in that module.
            type: str
          user:
            description: As in that module.
            type: str
            default: root
          chdir:
            description: As in that module.
            type: str
          env:
            description: As in that module.
            type: dict
          log:
            description: As in that module.
            type: str
          wait:
            description: As in that module.
            type: raw
            default: 300
          retries:
            description: As in that module.
            type: int
          same:
            description: Start the one job that is ended again, as it ran.
            type: bool
            default: false
          name:
            description: The run's name. By default it is the name of its script, with a number if another run has
              that.
            type: str
            version_added: 2.0.0
          idle_after:
            description: For how long this run may do no work before the watchdog takes it for stuck. By default, the
              watchdog's own limit holds.
            type: raw
            version_added: 2.0.0
          hung_after:
            description: For how long this run may be stalled before the watchdog takes it for hung. By default, the
              watchdog's own limit holds.
            type: raw
            version_added: 2.0.0
          grace:
            description: The seconds that this run gets to save when it is stopped or started again. By default, the
              grace of the playbook that does so holds.
            type: raw
            version_added: 2.0.0
"""
