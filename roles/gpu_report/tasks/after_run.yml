---
- name: Report
  ansible.builtin.import_tasks: report.yml
  vars:
    _gpu_whole: true
