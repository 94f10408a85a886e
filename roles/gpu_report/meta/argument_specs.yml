---
argument_specs:
  main:
    short_description: Show the summary and write the reports
    description: The playbooks end with it. It fails each host whose containers are not ready.
    # ./dev docs writes the rest from plugins/plugin_utils/_input/roles.py. Make your change there.
    options:
      gpu_reset_report:
        description: A path on the controller for the JSON report.
        type: path
      gpu_reset_html_report:
        description: A path on the controller for the report as one HTML page.
        type: path
      gpu_reset_metrics:
        description: A path on the controller for the result in Prometheus' text format.
        type: path
      gpu_reset_busy_ok:
        description: The reasons V(busy) and V(claimed) do not fail C(reset_fleet.yml). Those containers are
          still not ready.
        type: bool
        default: false
