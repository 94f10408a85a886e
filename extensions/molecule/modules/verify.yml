---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: The cards are at their baseline
      ansible.builtin.import_tasks: ../shared/tasks/baseline.yml

    - name: Assert the baseline
      cleanslate.gpu.gpu_memory_assert:
        vmid: "{{ vmid }}"
        expect_gpus: 2

    - name: Nothing holds a card
      cleanslate.gpu.gpu_holder_info:
        vmid: "{{ vmid }}"
      register: info
      failed_when: info.holders != []
