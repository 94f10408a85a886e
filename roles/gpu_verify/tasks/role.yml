---
- name: Choose the containers
  ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan_own}
  vars: {_gpu_invocation: gpu_verify}

- name: Verify the baseline
  cleanslate.gpu.gpu_memory_assert:
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.gpu_memory_assert: "{{ _gpu_call.options | combine(_gpu_request.secrets[_gpu_call.way], recursive=true) }}"
  loop: "{{ query('cleanslate.gpu._calls') }}"
  loop_control: {loop_var: _gpu_call, label: "{{ _gpu_call.label | default('') }}"}
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_answer
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true

- name: Tell how it went
  ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude_own}
