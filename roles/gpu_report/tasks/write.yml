---
- name: Report  # noqa: run-once[task]
  cleanslate.gpu._report_run:
    step: report
    whole: true
  run_once: true
  delegate_to: localhost
  register: _gpu_report
