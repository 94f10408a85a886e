---
- name: Read the history
  cleanslate.gpu.gpu_history_info:
    vmid: "{{ _gpu_call.vmid | default(omit) }}"
    match_tags: "{{ _gpu_call.match_tags | default(omit) }}"
    match_names: "{{ _gpu_call.match_names | default(omit) }}"
    limit: "{{ _gpu_call.limit }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.gpu_history_info: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('history', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_history
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true
