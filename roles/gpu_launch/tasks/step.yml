---
- name: Launch the run
  cleanslate.gpu.pct_gpu_launch:
    # These two may have secrets, so they are in no call, which -v would show.
    command: "{{ _gpu_request.request.launch.command | default('') | string }}"
    env: "{{ _gpu_request.request.launch.env | default({}) }}"
    vmid: "{{ _gpu_call.vmid }}"
    match_tags: "{{ _gpu_call.match_tags | default(omit) }}"
    match_names: "{{ _gpu_call.match_names | default(omit) }}"
    gpus: "{{ _gpu_call.gpus | default(omit) }}"
    nvml_timeout: "{{ _gpu_call.nvml_timeout }}"
    claim: "{{ _gpu_call.claim | default('') | string }}"
    user: "{{ _gpu_call.user | string }}"
    chdir: "{{ _gpu_call.chdir | default('') | string }}"
    log: "{{ _gpu_call.log | default('') | string }}"
    wait: "{{ _gpu_call.wait }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.pct_gpu_launch: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('launch', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  delegate_to: "{{ _gpu_call.host }}"
  delegate_facts: true
  register: _gpu_launch
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true
