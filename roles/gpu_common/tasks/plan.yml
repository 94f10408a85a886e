---
- name: Check
  ansible.builtin.import_tasks: check.yml

- name: Plan one call for each node  # noqa: run-once[task]
  ansible.builtin.set_fact:
    _gpu_plan: "{{ lookup('cleanslate.gpu._plan') }}"
  run_once: true
  delegate_to: localhost
