---
- name: Leave gpu_baseline_result
  cleanslate.gpu._report_run:
    step: result
  delegate_to: localhost
  register: gpu_baseline_result

- name: Fail all hosts at once if hundreds would fail  # noqa: run-once[task]
  cleanslate.gpu._report_run:
    step: verdict_of_all
  run_once: true
  delegate_to: localhost

- name: Fail unless this host's containers are as asked
  cleanslate.gpu._report_run:
    step: verdict
  delegate_to: localhost
