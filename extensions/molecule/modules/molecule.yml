---
ansible:
  env: {LAB_HOLDER: job}
scenario:
  name: modules
