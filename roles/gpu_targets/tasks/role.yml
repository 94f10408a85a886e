---
- name: Choose the containers
  ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan_own}
  vars: {_gpu_invocation: gpu_targets}

- name: Guard live jobs
  ansible.builtin.import_tasks: ../../gpu_reset/tasks/guard.yml

- name: Tell how it went
  ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude_own}
