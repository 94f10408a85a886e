---
- name: Check the variables and plan the visits  # noqa: run-once[task]
  cleanslate.gpu.run_stage:
    stage: plan
    manner: "{{ _gpu_manner | default({}) }}"
  run_once: true

- name: Count live jobs, if they could be ended in several containers
  ansible.builtin.include_tasks: survey.yml
  when: lookup('cleanslate.gpu.run_plan', 'surveys')
