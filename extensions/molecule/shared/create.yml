---
- name: Start the lab
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Boot a node, and leave a holder in its container
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, molecule, "{{ folder }}", "{{ lookup('env', 'LAB_HOLDER') }}"]
        chdir: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}/tests/integration"
        creates: "{{ folder }}/lab-ssh"
      vars:
        folder: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}"

- name: See that there is something to reset
  hosts: pve1
  gather_facts: false
  tasks:
    - name: Expect memory on both cards
      ansible.builtin.import_tasks: tasks/cards.yml
      vars: {expected_mib: [1024, 1024]}
