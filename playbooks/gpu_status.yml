---
- name: Show who holds which GPU
  hosts: "{{ lookup('cleanslate.gpu._all_hosts', 'gpu_status.yml') }}"
  strategy: linear
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Choose the containers and the steps
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan}
      vars:
        _gpu_invocation: gpu_status.yml

    - name: Look
      ansible.builtin.import_tasks: ../roles/gpu_status/tasks/status.yml

    - name: Report
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude}
      vars: {_gpu_publishes: false}
