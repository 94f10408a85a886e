---
- name: Reset a container whose holder survives SIGKILL
  hosts: all
  gather_facts: false
  roles:
    - cleanslate.gpu.gpu_reset
    - cleanslate.gpu.cache_purge
    - cleanslate.gpu.gpu_verify
