---
# docs/reference.md describes each. _gpu_defaults are those of the playbook, where it has its own.
gpu_reset_live_jobs: "{{ _gpu_defaults.live_jobs | default('end') }}"
gpu_reset_grace: 30
gpu_reset_hung_grace: 2
gpu_reset_release_wait: 90
gpu_reset_timeout: 300
gpu_reset_ready_wait: 30
gpu_reset_spare_newer_than:
gpu_reset_end_pattern:

gpu_reset_restart: "{{ _gpu_defaults.restart | default('if_needed') }}"
gpu_reset_shm: keep
gpu_reset_allow_pending: false
gpu_reset_start_stopped: false
gpu_reset_boot_command:
gpu_reset_remote_restart: false
