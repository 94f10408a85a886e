---
- name: Report  # noqa: run-once[task]
  cleanslate.gpu._report_run:
    step: report
    whole: "{{ _gpu_whole }}"
  run_once: true
  throttle: 1  # the free strategy runs it for each host, and the last one must write last
  delegate_to: localhost
  register: _gpu_report

- name: Publish the verdict for later jobs  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data: "{{ _gpu_report.statistics }}"
    aggregate: false
  run_once: true
  delegate_to: localhost
  when: _gpu_publishes | default(false)

- name: Conclude
  block:
    - name: Fail unless this host's containers are as asked
      cleanslate.gpu._report_run:
        step: verdict
        whole: "{{ _gpu_whole }}"
      delegate_to: localhost
  always:
    # Last, because the role may be running under a condition on this very variable.
    - name: Leave gpu_baseline_result
      cleanslate.gpu._report_run:
        step: result
      delegate_to: localhost
      register: gpu_baseline_result
