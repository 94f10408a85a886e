---
# ./dev docs writes this file from plugins/plugin_utils/_input/roles.py. Make your change there.
# docs/reference.md describes each variable.
gpu_reset_purge: "{{ 'always' }}"
gpu_reset_purge_kinds: [inductor, triton]
gpu_reset_purge_paths: null
gpu_reset_purge_network: false
gpu_reset_purge_shm_debris: false
gpu_reset_purge_shm_min_age: 300
