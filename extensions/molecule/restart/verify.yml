---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: The cards are at their baseline
      ansible.builtin.import_tasks: ../shared/tasks/baseline.yml

    - name: The container was stopped once
      ansible.builtin.command: find /var/log/pve/tasks -name '*:vzstop:200:*'
      register: stops
      changed_when: false
      failed_when: stops.stdout_lines | length != 1

    - name: Its /dev/shm has survived
      ansible.builtin.command: pct exec 200 -- cat /dev/shm/model
      register: model
      changed_when: false
      failed_when: model.stdout != "weights"
