---
ansible:
  env: {LAB_HOLDER: zombie}
scenario:
  name: default
