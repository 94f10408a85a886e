---
- name: Purge the compile caches
  cleanslate.gpu.torchinductor_cache_purge:
    vmid: "{{ _gpu_visit.vmid }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'purge') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  delegate_to: "{{ _gpu_visit.host }}"
  delegate_facts: true
