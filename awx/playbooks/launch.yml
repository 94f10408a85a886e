---
# An example: put your own launch in its place.
- name: Launch the training run
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Launch only on a verified baseline
      ansible.builtin.assert:
        that: gpu_baseline_ready | default(false)
        quiet: true

    - name: Show the cards that the run may use
      ansible.builtin.debug:
        msg: "{{ item.key }}: CUDA_VISIBLE_DEVICES={{ item.value.gpu_uuids | join(',') }}"
      loop: "{{ gpu_baseline | dict2items }}"
      loop_control:
        label: "{{ item.key }}"
