---
# docs/reference.md describes each.
gpu_reset_fail_on_broken: false
gpu_reset_history_limit: 20
