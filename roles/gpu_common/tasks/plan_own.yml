---
# In somebody's own play, a host cannot rely on another's progress.
- name: Check
  ansible.builtin.import_tasks: check.yml

- name: Plan this host's calls
  ansible.builtin.set_fact:
    _gpu_plan: "{{ lookup('cleanslate.gpu._plan', 'own') }}"
  delegate_to: localhost
