---
- name: Show who holds which GPU
  hosts: "{{ lookup('cleanslate.gpu.run_plan', 'hosts', 'gpu_status') }}"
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
          playbook: gpu_status
          looks: true
          skips: true

    - name: Look
      ansible.builtin.import_role:
        name: cleanslate.gpu.gpu_status
        tasks_from: step

    - name: Report
      ansible.builtin.import_role:
        name: cleanslate.gpu.gpu_report
        rolespec_validate: false
