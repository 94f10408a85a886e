---
- name: Choose the containers
  ansible.builtin.import_tasks: choose.yml
  vars:
    _gpu_run: gpu_targets

- name: Tell how it went
  ansible.builtin.import_role:
    name: cleanslate.gpu.gpu_report
    tasks_from: after_role
