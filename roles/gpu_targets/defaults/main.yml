---
# ./dev docs writes this file from plugins/plugin_utils/_input/roles.py. Make your change there.
# docs/reference.md describes each variable.
gpu_reset_match_tags: null
gpu_reset_match_names: null
gpu_reset_api_host: null
gpu_reset_api_port: "{{ lookup('env', 'PROXMOX_PORT') | default(8006, true) }}"
gpu_reset_api_user: null
gpu_reset_api_password: null
gpu_reset_api_otp: null
gpu_reset_api_token_id: null
gpu_reset_api_token_secret: null
gpu_reset_validate_certs: "{{ lookup('env', 'PROXMOX_VALIDATE_CERTS') | default(true, true) }}"
gpu_reset_ca_path: null
gpu_reset_api_timeout: "{{ lookup('env', 'PROXMOX_API_TIMEOUT') | default(5, true) }}"
gpu_reset_gpus: null
gpu_reset_nvml_timeout: 30
gpu_reset_keep: null
gpu_reset_only: null
gpu_reset_tolerance_mib: 4
gpu_reset_hung_after: 600
gpu_reset_idle_after: 1800
gpu_reset_stacks: true
gpu_reset_py_spy: null
gpu_reset_via: auto
gpu_reset_node: null
gpu_reset_confirm: null
gpu_reset_canary: 1
gpu_reset_batch: 32
gpu_reset_max_fail_percent: 25
