---
# Shared by the scenarios. Each starts a lab of its own, with the node pve1 and a dirty container 200.
ansible:
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook: ["--inventory=${MOLECULE_SCENARIO_DIRECTORY}/../shared/inventory.yml"]
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
  playbooks:
    create: ../shared/create.yml
    destroy: ../shared/destroy.yml
prerun: false
scenario:
  test_sequence: [destroy, create, converge, idempotence, verify, destroy]
