---
requires_ansible: ">=2.15.0"
action_groups:
  proxmox:
    - gpu_history_info
    - gpu_holder_info
    - gpu_memory_assert
    - gpu_run
    - gpu_run_info
    - pct_gpu_launch
    - pct_gpu_reset
    - torchinductor_cache_purge
plugin_routing:
  modules:
    # Without this, old releases of Ansible look for an action named after the part before the underscore, and warn.
    _settle_events:
      action_plugin: ansible.builtin.normal
