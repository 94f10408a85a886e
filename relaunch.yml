---
- name: Replace a run by the next one
  ansible.builtin.import_playbook: playbooks/relaunch.yml
