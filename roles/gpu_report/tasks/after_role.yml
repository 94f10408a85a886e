---
- name: Report  # noqa: run-once[task]
  cleanslate.gpu._report_run:
    step: report
    whole: "{{ _gpu_whole | default(false) }}"
  run_once: true
  throttle: 1  # the free strategy runs it for each host, and the last one must write last
  delegate_to: localhost
  register: _gpu_report

- name: Conclude
  delegate_to: localhost
  block:
    - name: Fail unless this host's containers are as asked
      cleanslate.gpu._report_run:
        step: verdict
  always:
    # Last, because the role may be running under a condition on this very variable.
    - name: Leave gpu_baseline_result
      cleanslate.gpu._report_run:
        step: result
      register: gpu_baseline_result
