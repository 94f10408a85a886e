---
- name: Launch the run on the cards that the gate has passed
  hosts: "{{ lookup('cleanslate.gpu._all_hosts', 'gpu_launch') }}"
  gather_facts: false
  vars:
    ansible_pipelining: true
    # A sliced gate publishes one variable for each slice.
    gpu_launch_baseline: "{{ ([{}] + query('vars', *query('varnames', '^gpu_baseline(_slice_[0-9]+)?$'))) | combine }}"
  roles:
    - cleanslate.gpu.gpu_launch
