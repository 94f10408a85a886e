---
scenario:
  name: restart
