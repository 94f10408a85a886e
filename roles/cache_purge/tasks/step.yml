---
- name: Purge the compile caches
  cleanslate.gpu.torchinductor_cache_purge:
    vmid: "{{ _gpu_call.vmid | default(omit) }}"
    match_tags: "{{ _gpu_call.match_tags | default(omit) }}"
    match_names: "{{ _gpu_call.match_names | default(omit) }}"
    purge: "{{ _gpu_call.purge }}"
    kinds: "{{ _gpu_call.kinds }}"
    paths: "{{ _gpu_call.paths | default(omit) }}"
    network: "{{ _gpu_call.network }}"
    shm_debris: "{{ _gpu_call.shm_debris }}"
    shm_min_age: "{{ _gpu_call.shm_min_age }}"
    timeout: "{{ _gpu_call.timeout }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.torchinductor_cache_purge: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('purge', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_purge
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true
