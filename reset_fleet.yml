---
- name: Reset many containers, in batches
  ansible.builtin.import_playbook: playbooks/reset_fleet.yml
