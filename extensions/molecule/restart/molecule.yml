---
ansible:
  env: {LAB_HOLDER: stuck}
scenario:
  name: restart
