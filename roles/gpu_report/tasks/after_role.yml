---
- name: Report  # noqa: run-once[task]
  cleanslate.gpu._report_run:
    step: report
    whole: false
  run_once: true
  throttle: 1  # the free strategy runs it for each host, and the last one must write last
  delegate_to: localhost
  register: _gpu_report

- name: Conclude
  ansible.builtin.import_tasks: conclude.yml
