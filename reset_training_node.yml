---
- name: Give a training container its GPUs back
  ansible.builtin.import_playbook: playbooks/reset_training_node.yml
