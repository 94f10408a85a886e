---
- name: Carry out the orders on each node
  cleanslate.gpu.gpu_run:
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.gpu_run: "{{ _gpu_call.options | combine(_gpu_request.request.login if _gpu_call.way == 'node' else {}) }}"
  loop: "{{ query('cleanslate.gpu._calls', _gpu_orders_of) }}"
  loop_control: {loop_var: _gpu_call, label: "{{ _gpu_call.label | default('') }}"}
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_obeyed
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true
