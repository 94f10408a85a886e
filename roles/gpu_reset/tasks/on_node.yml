---
- name: Reset the GPUs
  cleanslate.gpu.pct_gpu_reset:
    vmid: "{{ _gpu_call.vmid }}"
    match_tags: "{{ _gpu_call.match_tags | default(omit) }}"
    match_names: "{{ _gpu_call.match_names | default(omit) }}"
    gpus: "{{ _gpu_call.gpus | default(omit) }}"
    keep: "{{ _gpu_call.keep | default(omit) }}"
    only: "{{ _gpu_call.only | default(omit) }}"
    tolerance_mib: "{{ _gpu_call.tolerance_mib }}"
    nvml_timeout: "{{ _gpu_call.nvml_timeout }}"
    hung_after: "{{ _gpu_call.hung_after }}"
    expect_gpus: "{{ _gpu_call.expect_gpus | default(omit) }}"
    need_gpus: "{{ _gpu_call.need_gpus | default(omit) }}"
    cuda_probe: "{{ _gpu_call.cuda_probe }}"
    claim: "{{ _gpu_call.claim | default('') | string }}"
    claim_seconds: "{{ _gpu_call.claim_seconds }}"
    live_jobs: "{{ _gpu_call.live_jobs }}"
    stacks: "{{ _gpu_call.stacks }}"
    py_spy: "{{ _gpu_call.py_spy | default(omit) }}"
    grace: "{{ _gpu_call.grace }}"
    hung_grace: "{{ _gpu_call.hung_grace }}"
    release_wait: "{{ _gpu_call.release_wait }}"
    timeout: "{{ _gpu_call.timeout }}"
    ready_wait: "{{ _gpu_call.ready_wait }}"
    spare_newer_than: "{{ _gpu_call.spare_newer_than | default(omit) }}"
    end_pattern: "{{ _gpu_call.end_pattern | default('') | string }}"
    restart: "{{ _gpu_call.restart }}"
    shm: "{{ _gpu_call.shm }}"
    allow_pending: "{{ _gpu_call.allow_pending }}"
    start_stopped: "{{ _gpu_call.start_stopped }}"
    boot_command: "{{ _gpu_call.boot_command | default('') | string }}"
    remote_restart: "{{ _gpu_call.remote_restart }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.pct_gpu_reset: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('reset', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_reset
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true
