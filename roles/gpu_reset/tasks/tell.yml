---
- name: Tell people
  ignore_errors: true  # noqa: ignore-errors (a message that fails changes no verdict)
  ignore_unreachable: true
  block:
    - name: Send a message for each event
      cleanslate.gpu._notify:
        events: "{{ _gpu_events }}"
      delegate_to: localhost
      become: false
      register: _gpu_told

    - name: Tell the node what has arrived
      cleanslate.gpu._settle_events:
        receipts: "{{ _gpu_receipts.value }}"
      loop: "{{ _gpu_told.receipts | default({}) | dict2items }}"
      loop_control: {loop_var: _gpu_receipts, label: "{{ _gpu_receipts.key }}"}
      delegate_to: "{{ _gpu_receipts.key }}"
      delegate_facts: true
