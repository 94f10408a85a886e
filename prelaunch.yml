---
- name: Make sure that the next run can start
  ansible.builtin.import_playbook: playbooks/prelaunch.yml
