---
- name: Report  # noqa: run-once[task]
  cleanslate.gpu._write_report:
    whole: "{{ _gpu_whole | default(false) }}"
  run_once: true
  throttle: 1  # the free strategy runs it for each host, and the last one must write last
  delegate_to: localhost
  register: _gpu_report

- name: Conclude
  delegate_to: localhost
  block:
    - name: Fail unless this host's containers are as asked
      ansible.builtin.fail:
        msg: "{{ _gpu_report.failures[inventory_hostname] }}"
      when: inventory_hostname in _gpu_report.failures
  always:
    # Last, because the role may be running under a condition on this very variable.
    - name: Leave gpu_baseline_result
      ansible.builtin.set_fact:
        gpu_baseline_result: "{{ _gpu_report.by_host[inventory_hostname] }}"
