---
- name: Write the report
  ansible.builtin.import_tasks: write.yml

- name: Publish the verdict for later jobs  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data: "{{ _gpu_report.statistics }}"
    aggregate: false
  run_once: true
  delegate_to: localhost

- name: Conclude
  ansible.builtin.import_tasks: conclude.yml
