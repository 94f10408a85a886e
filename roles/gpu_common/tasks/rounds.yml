---
# This file and round.yml include each other until no order is left.
- name: Decide what each run needs next  # noqa: run-once[task]
  ansible.builtin.set_fact:
    _gpu_rounds: "{{ lookup('cleanslate.gpu._rounds') }}"
  run_once: true
  delegate_to: localhost
- name: Carry out the orders, or else send the messages
  ansible.builtin.include_tasks: "{{ 'round.yml' if _gpu_rounds.orders else '../../gpu_reset/tasks/tell.yml' }}"
  vars:
    _gpu_events: "{{ query('cleanslate.gpu._events') }}"
  when: _gpu_rounds.orders != {} or _gpu_events != []
