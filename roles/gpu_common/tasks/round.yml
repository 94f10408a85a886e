---
- name: Send the messages, once no order is left
  ansible.builtin.include_tasks: ../../gpu_reset/tasks/tell.yml
  vars:
    _gpu_events: "{{ query('cleanslate.gpu._events') }}"
  when: _gpu_rounds.orders == {}

- name: Carry out the orders
  ansible.builtin.import_tasks: orders.yml
  vars: {_gpu_orders_of: orders}

- name: Go on
  ansible.builtin.include_tasks: rounds.yml
  when: _gpu_rounds.orders != {}
