---
- name: Verify the baseline
  cleanslate.gpu.gpu_memory_assert:
    vmid: "{{ _gpu_call.vmid | default(omit) }}"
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
    wait: "{{ _gpu_call.wait }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.gpu_memory_assert: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('verify', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_verify
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true
