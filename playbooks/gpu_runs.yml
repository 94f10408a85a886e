---
- name: Show the runs, or stop or start one
  hosts: "{{ lookup('cleanslate.gpu._all_hosts', 'gpu_runs.yml') }}"
  strategy: linear
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Choose the containers and the steps
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan}
      vars:
        _gpu_invocation: gpu_runs.yml
        _gpu_then: [torchinductor_cache_purge, gpu_memory_assert]  # before a run starts again
        _gpu_defaults: {restart: never, purge: if_corrupt}

    - name: Look with gpu_run_info, and act with gpu_run
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: runs}

    - name: Report
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude}
      vars: {_gpu_publishes: false}
