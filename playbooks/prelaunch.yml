---
- name: Make sure that the next run can start
  hosts: "{{ lookup('cleanslate.gpu.run_plan', 'hosts', 'prelaunch') }}"
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Choose the containers
      ansible.builtin.import_role:
        name: cleanslate.gpu.gpu_targets
        rolespec_validate: false
      vars:
        _gpu_manner:
          playbook: prelaunch
          follows: true
          defaults: {live_jobs: fail, restart: never, purge: if_corrupt, cuda_probe: true}

    - name: Reset
      ansible.builtin.import_role:
        name: cleanslate.gpu.gpu_reset
        tasks_from: step

    - name: Purge
      ansible.builtin.import_role:
        name: cleanslate.gpu.cache_purge
        tasks_from: step

    - name: Verify
      ansible.builtin.import_role:
        name: cleanslate.gpu.gpu_verify
        tasks_from: step

    - name: Publish
      ansible.builtin.import_role:
        name: cleanslate.gpu.gpu_report
        tasks_from: publish

    - name: Report
      ansible.builtin.import_role:
        name: cleanslate.gpu.gpu_report
        rolespec_validate: false
