---
# docs/reference.md describes each.
gpu_reset_report:
gpu_reset_html_report:
gpu_reset_metrics:
gpu_reset_busy_ok: false
