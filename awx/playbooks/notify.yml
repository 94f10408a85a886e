---
# An example: add your own chat or mail task before the last one.
- name: Tell why the run was not launched
  hosts: all
  gather_facts: false
  vars:
    containers: "{{ ([{}] + query('vars', *query('varnames', '^gpu_baseline(_slice_[0-9]+)?$'))) | combine }}"
    notice: >-
      Nothing was launched.
      {% if gpu_baseline_error | default({}) %}The playbook was refused ({{ gpu_baseline_error.reason }}):
      {{ gpu_baseline_error.message }}.{% endif %}
      {% for name, container in containers.items() if container.state not in ['ready', 'skipped'] %}
      {{ name }} is not ready: {{ container.reason }}.{% endfor %}
  tasks:
    - name: Fail, as a workflow is green if its last job is  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: "{{ notice }}"
      run_once: true
      delegate_to: localhost
