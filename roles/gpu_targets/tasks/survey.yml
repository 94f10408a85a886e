---
- name: Look for live jobs
  cleanslate.gpu.pct_gpu_reset:
    vmid: "{{ _gpu_visit.vmid }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'survey') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  delegate_to: "{{ _gpu_visit.host }}"
  delegate_facts: true
  check_mode: true

- name: Look for live jobs in containers that have moved
  cleanslate.gpu.pct_gpu_reset:
    vmid: "{{ _gpu_visit.vmid }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'survey') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  delegate_to: "{{ _gpu_visit.host }}"
  delegate_facts: true
  check_mode: true

- name: Look for live jobs from inside
  cleanslate.gpu.gpu_release:
  loop: "{{ query('cleanslate.gpu.run_plan', 'survey_inside') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  check_mode: true

- name: Compare their count with gpu_reset_confirm  # noqa: run-once[task]
  cleanslate.gpu.run_stage:
    stage: confirm
  run_once: true
