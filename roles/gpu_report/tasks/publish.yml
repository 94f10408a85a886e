---
- name: Publish the verdict for later jobs  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data: "{{ lookup('cleanslate.gpu.run_plan', 'statistics') }}"
    aggregate: false
  run_once: true
