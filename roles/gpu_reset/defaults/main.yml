---
# ./dev docs writes this file from plugins/plugin_utils/_input/roles.py. Make your change there.
# docs/reference.md describes each variable.
gpu_reset_live_jobs: "{{ 'end' }}"
gpu_reset_restart: "{{ 'if_needed' }}"
gpu_reset_remote_restart: false
gpu_reset_spare_newer_than: null
gpu_reset_end_pattern: null
gpu_reset_grace: 30
gpu_reset_hung_grace: 2
gpu_reset_release_wait: 90
gpu_reset_timeout: 300
gpu_reset_ready_wait: 30
gpu_reset_shm: keep
gpu_reset_tmp: keep
gpu_reset_allow_pending: false
gpu_reset_start_stopped: false
gpu_reset_boot_command: null
gpu_reset_notify: null
gpu_reset_notify_users: null
