---
# ./dev docs writes this file from plugins/plugin_utils/_input/roles.py. Make your change there.
# docs/reference.md describes each variable.
gpu_reset_report: null
gpu_reset_html_report: null
gpu_reset_metrics: null
gpu_reset_busy_ok: false
