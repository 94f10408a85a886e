---
- name: Start the runs again that have crashed or are stuck
  hosts: "{{ lookup('cleanslate.gpu._all_hosts', 'watchdog.yml') }}"
  strategy: linear
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Choose the containers and the steps
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan}
      vars:
        _gpu_invocation: watchdog.yml
        _gpu_then: [torchinductor_cache_purge, gpu_memory_assert]  # before a run starts again
        _gpu_defaults: {restart: never, purge: if_corrupt}

    - name: Look with gpu_run_info, and act with gpu_run
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: runs}

    - name: Report
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude}
      vars: {_gpu_publishes: false}
