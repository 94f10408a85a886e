---
- name: Choose the containers
  ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan_own}
  vars: {_gpu_invocation: gpu_status}

- name: Look
  ansible.builtin.import_tasks: status.yml

- name: Tell how it went
  ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude_own}
