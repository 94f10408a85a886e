---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Count live jobs, if they could be ended in several containers
  ansible.builtin.include_tasks: survey.yml
  when: query('cleanslate.gpu.run_plan', 'surveyors') != []
