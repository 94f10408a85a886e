---
- name: Check the variables
  cleanslate.gpu._check_variables:
    invocation: "{{ _gpu_invocation }}"
    then: "{{ _gpu_then | default([]) }}"
    defaults: "{{ _gpu_defaults | default({}) }}"
  delegate_to: localhost
  register: _gpu_request
  no_log: true  # it has the credentials
