---
- name: Check the variables
  cleanslate.gpu._check_variables:
    step: request_of_host
    run: "{{ _gpu_run }}"
    defaults: "{{ _gpu_defaults | default({}) }}"
  delegate_to: localhost
  register: _gpu_request
  no_log: true  # it has the credentials

- name: Plan the calls from all hosts' requests  # noqa: run-once[task]
  cleanslate.gpu._plan_calls:
    step: plan
  run_once: true
  delegate_to: localhost
  register: _gpu_plan
