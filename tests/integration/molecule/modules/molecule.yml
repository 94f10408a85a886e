---
scenario:
  name: modules
