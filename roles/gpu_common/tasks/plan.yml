---
- name: Check
  ansible.builtin.import_tasks: check.yml

- name: Plan one call for each node  # noqa: run-once[task]
  ansible.builtin.set_fact:
    _gpu_plan: "{{ ansible_play_hosts | map('extract', hostvars, '_gpu_request') | list | cleanslate.gpu._plan(groups) }}"
  run_once: true
  delegate_to: localhost
