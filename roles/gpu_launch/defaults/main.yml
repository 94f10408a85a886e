---
# docs/reference.md describes each.
gpu_launch_command:
gpu_launch_user: root
gpu_launch_chdir:
gpu_launch_env:
gpu_launch_log:
gpu_launch_wait: 300
gpu_launch_baseline:
gpu_launch_retries:
gpu_launch_same: false
gpu_launch_together: false
gpu_run:
gpu_run_state:
