---
# docs/reference.md describes each. _gpu_defaults are those of the playbook, where it has its own.
gpu_reset_purge: "{{ _gpu_defaults.purge | default('always') }}"
gpu_reset_purge_kinds: [inductor, triton]
gpu_reset_purge_paths:
gpu_reset_purge_network: false
gpu_reset_purge_shm_debris: false
gpu_reset_purge_shm_min_age: 300
