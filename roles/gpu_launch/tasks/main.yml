---
# Included, not imported: were the role skipped, its tasks would overwrite what an earlier role has registered.
- name: Run the role
  ansible.builtin.include_tasks: role.yml
