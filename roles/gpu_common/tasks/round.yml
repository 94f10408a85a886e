---
- name: Carry out the orders
  ansible.builtin.import_tasks: orders.yml
  vars: {_gpu_orders_of: orders}
- name: Go on
  ansible.builtin.import_tasks: rounds.yml
