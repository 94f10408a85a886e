---
- name: Choose the containers
  ansible.builtin.import_role:
    name: cleanslate.gpu.gpu_targets
    tasks_from: choose
  vars:
    _gpu_run: gpu_launch

- name: Launch
  ansible.builtin.import_tasks: step.yml

- name: Tell how it went
  ansible.builtin.import_role:
    name: cleanslate.gpu.gpu_report
    tasks_from: after_role
