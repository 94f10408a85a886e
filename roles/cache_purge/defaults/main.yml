---
# docs/reference.md describes each. A template tells our default from the same value of the user's.
gpu_reset_purge: "{{ 'always' }}"
gpu_reset_purge_kinds: [inductor, triton]
gpu_reset_purge_paths:
gpu_reset_purge_network: false
gpu_reset_purge_shm_debris: false
gpu_reset_purge_shm_min_age: 300
