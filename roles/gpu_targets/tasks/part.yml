---
- name: Take this host's part of the plan
  cleanslate.gpu._plan_calls:
    step: own_part
  delegate_to: localhost
  register: _gpu_part

- name: Count live jobs, if they could be ended in several containers
  ansible.builtin.include_tasks: count.yml
  when: _gpu_part.run.needs_count | default(false)
  ignore_errors: true  # noqa: ignore-errors (without a count, no live job is ended)
