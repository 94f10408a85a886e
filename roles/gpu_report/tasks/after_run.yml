---
- name: Write the report
  ansible.builtin.import_tasks: write.yml

- name: Conclude
  ansible.builtin.import_tasks: conclude.yml
