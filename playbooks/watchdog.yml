---
- name: Look at the runs that we launched
  hosts: "{{ lookup('cleanslate.gpu._all_hosts', 'watchdog.yml') }}"
  strategy: linear
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Choose the containers and the steps
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: plan}
      vars:
        _gpu_run: watchdog.yml
        _gpu_then: [torchinductor_cache_purge, gpu_memory_assert, pct_gpu_launch]  # after pct_gpu_reset
        _gpu_defaults: {restart: never, purge: if_corrupt}

    - name: Look, in one module run
      ansible.builtin.import_tasks: ../roles/gpu_reset/tasks/count.yml

    - name: Tell the next play its hosts and batches
      ansible.builtin.set_fact:
        _gpu_rollout: "{{ _gpu_plan.rollout | combine({'callers': _gpu_count.due or ['!all']}) }}"
      run_once: true
      delegate_to: localhost
      delegate_facts: true

- name: Start runs again, in a batch of nodes
  hosts: "{{ hostvars.localhost._gpu_rollout.callers | default('all') }}"
  serial: "{{ hostvars.localhost._gpu_rollout.batches | default('100%') }}"
  strategy: linear
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Stop the rollout if it seems to do harm
      ansible.builtin.meta: end_play
      when: lookup('cleanslate.gpu._breaker')

    - name: Reset, purge, verify and launch, in one module run
      ansible.builtin.import_tasks: ../roles/gpu_reset/tasks/reset.yml

- name: Report on the runs
  hosts: all
  strategy: linear
  gather_facts: false
  tasks:
    - name: Report
      ansible.builtin.import_role: {name: cleanslate.gpu.gpu_common, tasks_from: conclude}
      vars: {_gpu_publishes: false}
