---
- name: Show what was ended, and who asked for it
  ansible.builtin.import_playbook: playbooks/gpu_history.yml
