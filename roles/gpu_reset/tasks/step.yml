---
- name: Reset the GPUs
  cleanslate.gpu.pct_gpu_reset:
    vmid: "{{ _gpu_visit.vmid }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'reset') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  delegate_to: "{{ _gpu_visit.host }}"
  delegate_facts: true

- name: Reset containers that have moved, or that are reached from inside
  ansible.builtin.include_tasks: elsewhere.yml
  when: query('cleanslate.gpu.run_plan', 'reset', 'release') != []
