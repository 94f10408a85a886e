---
- name: Report  # noqa: run-once[task]
  cleanslate.gpu._write_report:
    whole: true
  run_once: true
  delegate_to: localhost
  register: _gpu_report

- name: Publish the verdict for later jobs  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data: "{{ _gpu_report.statistics if _gpu_publishes | default(true) else {} }}"
    aggregate: false
  run_once: true
  delegate_to: localhost

- name: Leave gpu_baseline_result
  ansible.builtin.set_fact:
    gpu_baseline_result: "{{ _gpu_report.by_host[inventory_hostname] }}"
  delegate_to: localhost

- name: Fail unless this host's containers are as asked  # noqa: run-once[task]
  ansible.builtin.fail:
    msg: "{{ _gpu_report.fails_all or _gpu_report.failures[inventory_hostname] }}"
  when: _gpu_report.fails_all != '' or inventory_hostname in _gpu_report.failures
  run_once: "{{ _gpu_report.fails_all | default('') != '' }}"  # hundreds of hosts are slow to fail one by one
  delegate_to: localhost
