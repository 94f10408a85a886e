---
- name: Add the calls that follow moved containers
  cleanslate.gpu._plan_calls:
    step: follow_reset
  delegate_to: localhost
  register: _gpu_part

- name: Reset them on their new node
  ansible.builtin.import_tasks: on_node.yml

- name: Look the container up through the API
  cleanslate.gpu.pct_gpu_reset:
    restart: never
    vmid: "{{ _gpu_call.vmid }}"
    match_tags: "{{ _gpu_call.match_tags | default(omit) }}"
    match_names: "{{ _gpu_call.match_names | default(omit) }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.pct_gpu_reset: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('lookup', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  delegate_to: localhost
  delegate_facts: true
  become: false
  register: _gpu_lookup
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true

- name: End the holders from inside
  cleanslate.gpu.gpu_release:
    gpus: "{{ _gpu_call.gpus | default(omit) }}"
    keep: "{{ _gpu_call.keep | default(omit) }}"
    only: "{{ _gpu_call.only | default(omit) }}"
    tolerance_mib: "{{ _gpu_call.tolerance_mib }}"
    nvml_timeout: "{{ _gpu_call.nvml_timeout }}"
    hung_after: "{{ _gpu_call.hung_after }}"
    expect_gpus: "{{ _gpu_call.expect_gpus | default(omit) }}"
    need_gpus: "{{ _gpu_call.need_gpus | default(omit) }}"
    cuda_probe: "{{ _gpu_call.cuda_probe }}"
    live_jobs: "{{ _gpu_call.live_jobs }}"
    stacks: "{{ _gpu_call.stacks }}"
    py_spy: "{{ _gpu_call.py_spy | default(omit) }}"
    grace: "{{ _gpu_call.grace }}"
    hung_grace: "{{ _gpu_call.hung_grace }}"
    release_wait: "{{ _gpu_call.release_wait }}"
    timeout: "{{ _gpu_call.timeout }}"
    ready_wait: "{{ _gpu_call.ready_wait }}"
    spare_newer_than: "{{ _gpu_call.spare_newer_than | default(omit) }}"
    end_pattern: "{{ _gpu_call.end_pattern | default('') | string }}"
    _role: "{{ _gpu_call.role }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('release', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  register: _gpu_release
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true

- name: Restart the container through the API
  cleanslate.gpu.pct_gpu_reset:
    vmid: "{{ _gpu_call.vmid }}"
    restart: "{{ _gpu_call.restart }}"
    remote_restart: "{{ _gpu_call.remote_restart }}"
    shm: "{{ _gpu_call.shm }}"
    allow_pending: "{{ _gpu_call.allow_pending }}"
    timeout: "{{ _gpu_call.timeout }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.pct_gpu_reset: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('restart', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  delegate_to: localhost
  delegate_facts: true
  become: false
  register: _gpu_restart
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true

- name: Wait until the container answers again
  ansible.builtin.wait_for_connection:
    timeout: "{{ _gpu_call.timeout | int }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('reconnect', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  register: _gpu_reconnect
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true

- name: Verify the restarted container from inside
  cleanslate.gpu.gpu_memory_assert:
    gpus: "{{ _gpu_call.gpus | default(omit) }}"
    keep: "{{ _gpu_call.keep | default(omit) }}"
    only: "{{ _gpu_call.only | default(omit) }}"
    tolerance_mib: "{{ _gpu_call.tolerance_mib }}"
    nvml_timeout: "{{ _gpu_call.nvml_timeout }}"
    hung_after: "{{ _gpu_call.hung_after }}"
    expect_gpus: "{{ _gpu_call.expect_gpus | default(omit) }}"
    need_gpus: "{{ _gpu_call.need_gpus | default(omit) }}"
    cuda_probe: "{{ _gpu_call.cuda_probe }}"
    wait: "{{ _gpu_call.wait }}"
    _role: "{{ _gpu_call.role }}"
  module_defaults:
    cleanslate.gpu.gpu_memory_assert: "{{ _gpu_login }}"
  loop: "{{ _gpu_part | cleanslate.gpu._due('recheck', _gpu_results) }}"
  loop_control:
    loop_var: _gpu_call
    label: "{{ _gpu_call.label | default('') }}"
  register: _gpu_recheck
  failed_when: false  # the report gives the verdict,
  ignore_errors: true  # also if the task itself dies
  ignore_unreachable: true
