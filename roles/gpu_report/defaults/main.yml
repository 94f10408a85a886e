---
# docs/reference.md describes each.
gpu_reset_report:
gpu_reset_html_report:
