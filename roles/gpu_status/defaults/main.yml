---
# docs/reference.md describes each.
gpu_reset_fail_on_broken: false
gpu_reset_history_limit: 20
gpu_reset_history_user: null
gpu_reset_history_since: null
