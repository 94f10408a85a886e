---
# ./dev docs writes this file from plugins/plugin_utils/_input/roles.py. Make your change there.
# docs/reference.md describes each variable.
gpu_reset_fail_on_broken: false
gpu_reset_history_limit: 20
gpu_reset_history_user: null
gpu_reset_history_since: null
