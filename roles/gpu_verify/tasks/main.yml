---
- name: Choose the containers
  ansible.builtin.import_role:
    name: cleanslate.gpu.gpu_targets
    rolespec_validate: false
  vars:
    _gpu_manner: {role: gpu_verify}

- name: Take the role's step
  ansible.builtin.import_tasks: step.yml
