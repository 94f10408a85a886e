---
all:
  hosts:
    pve1:
      vmid: 200
      ansible_ssh_executable: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/lab-ssh"
      ansible_ssh_transfer_method: piped
      ansible_python_interpreter: /usr/bin/python3
