---
- name: Reset containers on their new node
  cleanslate.gpu.pct_gpu_reset:
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.pct_gpu_reset: "{{ _gpu_options }}"
  loop: "{{ _gpu_moved_calls }}"
  loop_control: &each_call {loop_var: _gpu_call, label: "{{ _gpu_call.label | default('') }}"}
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_moved
  failed_when: false

- name: Reset a container from inside
  vars:
    _gpu_inside: "{{ _gpu_calls | selectattr('way', '==', 'inside') | list }}"
    _gpu_api: "{{ _gpu_call.api | combine(_gpu_request.request.login) }}"
    _gpu_row: "{{ _gpu_release.results[0].containers[0] | default({'reason': '', 'refused': true}) }}"
    _gpu_restarted: "{{ _gpu_restart.results[0].containers[0].action | default('') == 'restarted' }}"
  block:
    - name: Look the container up through the API
      cleanslate.gpu.pct_gpu_reset:
        restart: never
        _role: "{{ _gpu_call.api_role }}"
      module_defaults:
        cleanslate.gpu.pct_gpu_reset: "{{ _gpu_api }}"
      loop: "{{ _gpu_inside | selectattr('has_token') | list }}"
      loop_control: *each_call
      delegate_to: localhost
      become: false
      register: _gpu_lookup
      failed_when: false

    - name: End the holders from inside
      cleanslate.gpu.gpu_release:
        _role: "{{ _gpu_call.role }}"
      module_defaults:
        cleanslate.gpu.gpu_release: "{{ _gpu_options }}"
      loop: "{{ _gpu_inside }}"
      loop_control: *each_call
      when: not _gpu_call.has_token or _gpu_lookup.results[0].containers[0]['_handover'].looked_up | default(false)
      register: _gpu_release
      failed_when: false

    - name: Restart the container through the API
      cleanslate.gpu.pct_gpu_reset:
        shm: "{{ _gpu_call.api.shm if 'shm' in _gpu_row['_handover'].would_lose else 'discard' }}"
        tmp: "{{ _gpu_call.api.tmp if 'tmp' in _gpu_row['_handover'].would_lose else 'discard' }}"
        _role: "{{ _gpu_call.api_role }}"
      module_defaults:
        cleanslate.gpu.pct_gpu_reset: "{{ _gpu_api }}"
      loop: "{{ _gpu_inside | selectattr('may_restart') | list }}"
      loop_control: *each_call
      when: _gpu_row.reason == 'restart_needed' or (_gpu_call.api.restart == 'always' and not _gpu_row.refused)
      delegate_to: localhost
      become: false
      register: _gpu_restart
      failed_when: false

    - name: Wait until the container answers again
      ansible.builtin.wait_for_connection:
        timeout: "{{ _gpu_inside[0].api.timeout | int }}"
      when: _gpu_restarted | bool

    - name: Verify the restarted container from inside
      cleanslate.gpu.gpu_release:
        _role: "{{ _gpu_call.role | combine({'restarted': true, 'earlier': {'local': _gpu_row['_handover']}}) }}"
      module_defaults:
        cleanslate.gpu.gpu_release: "{{ _gpu_options }}"
      loop: "{{ _gpu_inside }}"
      loop_control: *each_call
      when: _gpu_restarted | bool
      register: _gpu_recheck
      failed_when: false
