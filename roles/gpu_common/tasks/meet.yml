---
- name: Choose the order of the parts, and where they meet  # noqa: run-once[task]
  ansible.builtin.set_fact:
    _gpu_meeting: "{{ lookup('cleanslate.gpu._meeting') }}"
  run_once: true
  delegate_to: localhost
- name: Try whether each part reaches the first
  ansible.builtin.import_tasks: orders.yml
  vars: {_gpu_orders_of: meeting}
- name: Refuse if one does not  # noqa: run-once[task]
  ansible.builtin.set_fact:
    _gpu_meeting: "{{ lookup('cleanslate.gpu._meeting') }}"
  run_once: true
  delegate_to: localhost
