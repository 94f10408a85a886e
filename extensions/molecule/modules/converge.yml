---
- name: Use the modules without the roles
  hosts: all
  gather_facts: false
  tasks:
    - name: Reset
      cleanslate.gpu.pct_gpu_reset:
        vmid: "{{ vmid }}"
      async: 120
      poll: 1

    - name: Purge
      cleanslate.gpu.torchinductor_cache_purge:
        vmid: "{{ vmid }}"

    - name: Release on the node itself, where nothing holds a card
      cleanslate.gpu.gpu_release:
