---
- name: List the GPUs and their holders
  cleanslate.gpu.gpu_holder_info:
    vmid: "{{ _gpu_call.vmid | default(omit) }}"
    match_tags: "{{ _gpu_call.match_tags | default(omit) }}"
    match_names: "{{ _gpu_call.match_names | default(omit) }}"
    gpus: "{{ _gpu_call.gpus | default(omit) }}"
    keep: "{{ _gpu_call.keep | default(omit) }}"
    only: "{{ _gpu_call.only | default(omit) }}"
    tolerance_mib: "{{ _gpu_call.tolerance_mib }}"
    nvml_timeout: "{{ _gpu_call.nvml_timeout }}"
    hung_after: "{{ _gpu_call.hung_after }}"
    stacks: "{{ _gpu_call.stacks }}"
    py_spy: "{{ _gpu_call.py_spy | default(omit) }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.gpu_holder_info: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('status', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_status
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true
