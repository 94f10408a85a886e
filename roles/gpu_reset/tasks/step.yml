---
- name: Reset containers from their node
  ansible.builtin.import_tasks: on_node.yml

- name: Reset containers that have moved, or that are reached from inside
  ansible.builtin.include_tasks: elsewhere.yml
  when: >-
    _gpu_part.calls | default([]) | selectattr('inside') | list != []
    or _gpu_results.reset.results | default([]) | map(attribute='containers', default=[]) | flatten(1)
    | selectattr('moved_to', 'defined') | list != []
  ignore_errors: true  # noqa: ignore-errors (the report says which step is missing)
