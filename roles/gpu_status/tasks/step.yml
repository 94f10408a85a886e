---
- name: List the GPUs and their holders
  cleanslate.gpu.gpu_holder_info:
    vmid: "{{ _gpu_visit.vmid }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'status') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  delegate_to: "{{ _gpu_visit.host }}"
  delegate_facts: true
