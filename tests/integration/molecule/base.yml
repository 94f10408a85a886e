---
# Shared by the scenarios. test_molecule.py runs each of them beside a fresh lab node.
ansible:
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook: ["--inventory=pve1,", "--extra-vars=vmid=200"]
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
prerun: false
scenario:
  test_sequence: [converge, idempotence, verify]
