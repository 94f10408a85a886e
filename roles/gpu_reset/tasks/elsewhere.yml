---
- name: Follow containers that have moved
  cleanslate.gpu.pct_gpu_reset:
    vmid: "{{ _gpu_visit.vmid }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'reset') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  delegate_to: "{{ _gpu_visit.host }}"
  delegate_facts: true

- name: Look the container up through the API
  cleanslate.gpu.pct_gpu_reset:
    vmid: "{{ _gpu_visit.vmid }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'lookup') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  delegate_to: localhost
  delegate_facts: true
  become: false

- name: End the holders from inside
  cleanslate.gpu.gpu_release:
  loop: "{{ query('cleanslate.gpu.run_plan', 'release') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"

- name: Restart the container through the API
  cleanslate.gpu.pct_gpu_reset:
    vmid: "{{ _gpu_visit.vmid }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'restart') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  delegate_to: localhost
  delegate_facts: true
  become: false

- name: Wait until the container answers again
  ansible.builtin.wait_for_connection:
    timeout: "{{ _gpu_visit.timeout }}"
  loop: "{{ query('cleanslate.gpu.run_plan', 'reconnect') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
  failed_when: false  # the verification reports it as unreachable

- name: Verify the restarted container from inside
  cleanslate.gpu.gpu_memory_assert:
  loop: "{{ query('cleanslate.gpu.run_plan', 'recheck') }}"
  loop_control:
    loop_var: _gpu_visit
    label: "{{ _gpu_visit.vmid }}"
