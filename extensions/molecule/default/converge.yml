---
- name: Reset a container with a zombie
  ansible.builtin.import_playbook: cleanslate.gpu.reset_training_node
