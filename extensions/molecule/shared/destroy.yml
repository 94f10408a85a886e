---
- name: End the lab
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Remove the way in, without which the lab ends
      ansible.builtin.file:
        path: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/lab-ssh"
        state: absent
