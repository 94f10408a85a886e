---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: The cards are at their baseline
      ansible.builtin.import_tasks: ../shared/tasks/baseline.yml

    - name: No Proxmox task but the lab's own has run
      ansible.builtin.command: find /var/log/pve/tasks -name '*root@pam*'
      register: tasks_of_root
      changed_when: false
      failed_when: tasks_of_root.stdout != ""
