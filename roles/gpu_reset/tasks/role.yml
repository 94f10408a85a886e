---
- name: Choose the containers
  ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan_own}
  vars: {_gpu_invocation: gpu_reset}

- name: Guard live jobs
  ansible.builtin.import_tasks: guard.yml

- name: Reset
  ansible.builtin.import_tasks: reset.yml

- name: Tell how it went
  ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude_own}
