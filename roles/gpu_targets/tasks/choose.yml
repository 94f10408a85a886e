---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Share the work out
  ansible.builtin.import_tasks: part.yml
