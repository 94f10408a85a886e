---
- name: Show who holds which GPU
  ansible.builtin.import_playbook: playbooks/gpu_status.yml
