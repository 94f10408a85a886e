---
- name: Bring stuck and crashed runs back
  ansible.builtin.import_playbook: playbooks/watchdog.yml
