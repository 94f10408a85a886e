---
# ./dev docs writes this file from plugins/plugin_utils/_input/roles.py. Make your change there.
# docs/reference.md describes each variable.
gpu_launch_command: null
gpu_launch_user: root
gpu_launch_chdir: null
gpu_launch_log: null
gpu_launch_wait: 300
gpu_launch_same: false
gpu_launch_env: null
gpu_launch_retries: null
gpu_launch_baseline: null
gpu_launch_together: false
gpu_run: null
gpu_run_state: null
