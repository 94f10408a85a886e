---
# This file and round.yml include each other until no order is left.
- name: Decide what each run needs next  # noqa: run-once[task]
  ansible.builtin.set_fact:
    _gpu_rounds: "{{ lookup('cleanslate.gpu._rounds') }}"
  run_once: true
  delegate_to: localhost

- name: Carry out the orders, or else send the messages
  ansible.builtin.include_tasks: round.yml
  when: _gpu_rounds.orders != {} or query('cleanslate.gpu._events') != []
