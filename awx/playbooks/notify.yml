---
# An example: put your own chat or mail task in its place.
- name: Tell why the run was not launched
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Name each container that is not ready
      ansible.builtin.debug:
        msg: "{{ item.key }} is not ready: {{ item.value.reason }}"
      loop: "{{ gpu_baseline | default({}) | dict2items | rejectattr('value.ready') }}"
      loop_control:
        label: "{{ item.key }}"
