---
- name: Show the runs, or stop or start one
  ansible.builtin.import_playbook: playbooks/gpu_runs.yml
