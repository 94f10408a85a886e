---
argument_specs:
  main:
    short_description: Show the summary and write the reports
    description: The playbooks end with it. It fails each host whose containers are not ready.
    options:
      gpu_reset_report:
        description: A path on the controller for the JSON report.
        type: path
      gpu_reset_html_report:
        description: A path on the controller for the report as one HTML page.
        type: path
