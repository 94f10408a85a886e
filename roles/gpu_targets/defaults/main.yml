---
# docs/reference.md describes each.
gpu_reset_match_tags:
gpu_reset_match_names:
gpu_reset_gpus:
gpu_reset_keep:
gpu_reset_only:
gpu_reset_tolerance_mib: 4
gpu_reset_nvml_timeout: 30
gpu_reset_hung_after: 600
gpu_reset_idle_after: 1800
gpu_reset_stacks: true
gpu_reset_py_spy:
gpu_reset_via: auto
gpu_reset_node:

gpu_reset_confirm:
gpu_reset_canary: 1
gpu_reset_batch: 32
gpu_reset_max_fail_percent: 25

# Left as they are, these come from module_defaults, then from the controller's PROXMOX_* variables.
gpu_reset_api_host:
gpu_reset_api_user:
gpu_reset_api_password:
gpu_reset_api_otp:
gpu_reset_api_token_id:
gpu_reset_api_token_secret:
gpu_reset_ca_path:
gpu_reset_api_port: "{{ lookup('env', 'PROXMOX_PORT') | default(8006, true) }}"
gpu_reset_api_timeout: "{{ lookup('env', 'PROXMOX_API_TIMEOUT') | default(5, true) }}"
gpu_reset_validate_certs: "{{ lookup('env', 'PROXMOX_VALIDATE_CERTS') | default(true, true) }}"
