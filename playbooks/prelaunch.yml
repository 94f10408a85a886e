---
- name: Make sure that the next run can start
  hosts: "{{ lookup('cleanslate.gpu._all_hosts', 'prelaunch.yml') }}"
  strategy: linear
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Choose the containers and the steps
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan}
      vars:
        _gpu_invocation: prelaunch.yml
        _gpu_then: [torchinductor_cache_purge, gpu_memory_assert]  # after pct_gpu_reset
        _gpu_defaults: {live_jobs: fail, restart: never, purge: if_corrupt, cuda_probe: true}

    - name: Guard live jobs
      ansible.builtin.import_tasks: ../roles/gpu_reset/tasks/guard.yml

    - name: Reset, purge and verify, in one module run
      ansible.builtin.import_tasks: ../roles/gpu_reset/tasks/reset.yml

    - name: Report
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude}
