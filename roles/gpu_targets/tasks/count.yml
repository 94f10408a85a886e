---
# A container that could not be looked at is not counted, and so keeps its live job.
- name: Count live jobs
  check_mode: true
  diff: false
  delegate_facts: true
  ignore_errors: true  # noqa: ignore-errors
  ignore_unreachable: true
  block:
    - name: Look for live jobs
      cleanslate.gpu.pct_gpu_reset: &from_node
        restart: never
        claim: "{{ _gpu_call.claim | default('') | string }}"
        vmid: "{{ _gpu_call.vmid }}"
        match_tags: "{{ _gpu_call.match_tags | default(omit) }}"
        match_names: "{{ _gpu_call.match_names | default(omit) }}"
        gpus: "{{ _gpu_call.gpus | default(omit) }}"
        keep: "{{ _gpu_call.keep | default(omit) }}"
        only: "{{ _gpu_call.only | default(omit) }}"
        tolerance_mib: "{{ _gpu_call.tolerance_mib }}"
        nvml_timeout: "{{ _gpu_call.nvml_timeout }}"
        hung_after: "{{ _gpu_call.hung_after }}"
        live_jobs: "{{ _gpu_call.live_jobs }}"
        need_gpus: "{{ _gpu_call.need_gpus | default(omit) }}"
        stacks: "{{ _gpu_call.stacks }}"
        py_spy: "{{ _gpu_call.py_spy | default(omit) }}"
        spare_newer_than: "{{ _gpu_call.spare_newer_than | default(omit) }}"
        end_pattern: "{{ _gpu_call.end_pattern | default('') | string }}"
        _role: "{{ _gpu_call.role }}"
      module_defaults:
        cleanslate.gpu.pct_gpu_reset: "{{ _gpu_login }}"
      loop: "{{ _gpu_part | cleanslate.gpu._due('survey', _gpu_results) }}"
      loop_control: &each_call
        loop_var: _gpu_call
        label: "{{ _gpu_call.label | default('') }}"
      delegate_to: "{{ _gpu_call.host }}"
      register: _gpu_survey
      changed_when: false
      failed_when: false

    - name: Look for live jobs from inside
      cleanslate.gpu.gpu_release: &from_inside
        gpus: "{{ _gpu_call.gpus | default(omit) }}"
        keep: "{{ _gpu_call.keep | default(omit) }}"
        only: "{{ _gpu_call.only | default(omit) }}"
        tolerance_mib: "{{ _gpu_call.tolerance_mib }}"
        nvml_timeout: "{{ _gpu_call.nvml_timeout }}"
        hung_after: "{{ _gpu_call.hung_after }}"
        live_jobs: "{{ _gpu_call.live_jobs }}"
        need_gpus: "{{ _gpu_call.need_gpus | default(omit) }}"
        stacks: "{{ _gpu_call.stacks }}"
        py_spy: "{{ _gpu_call.py_spy | default(omit) }}"
        spare_newer_than: "{{ _gpu_call.spare_newer_than | default(omit) }}"
        end_pattern: "{{ _gpu_call.end_pattern | default('') | string }}"
        _role: "{{ _gpu_call.role }}"
      loop: "{{ _gpu_part | cleanslate.gpu._due('survey_inside', _gpu_results) }}"
      loop_control: *each_call
      delegate_to: "{{ _gpu_call.host }}"
      register: _gpu_survey_inside
      changed_when: false
      failed_when: false

    - name: Add the calls that follow moved containers
      cleanslate.gpu._plan_calls:
        step: follow_survey
      delegate_to: localhost
      register: _gpu_part

    - name: Look for live jobs in containers that have moved
      cleanslate.gpu.pct_gpu_reset: *from_node
      module_defaults:
        cleanslate.gpu.pct_gpu_reset: "{{ _gpu_login }}"
      loop: "{{ _gpu_part | cleanslate.gpu._due('survey', _gpu_results) }}"
      loop_control: *each_call
      delegate_to: "{{ _gpu_call.host }}"
      register: _gpu_survey
      changed_when: false
      failed_when: false

    - name: Find the hosts that have not looked yet, as under serial  # noqa: run-once[task]
      cleanslate.gpu._guard_rollout:
        step: uncounted
      run_once: true
      delegate_to: localhost
      register: _gpu_uncounted

    - name: Look for live jobs on their behalf  # noqa: run-once[task]
      cleanslate.gpu.pct_gpu_reset: *from_node
      module_defaults:
        cleanslate.gpu.pct_gpu_reset: "{{ _gpu_login }}"
      loop: "{{ _gpu_uncounted.survey }}"
      loop_control: *each_call
      delegate_to: "{{ _gpu_call.host }}"
      run_once: true
      register: _gpu_survey_for_others
      changed_when: false
      failed_when: false

    - name: Look for live jobs on their behalf, from inside  # noqa: run-once[task]
      cleanslate.gpu.gpu_release: *from_inside
      loop: "{{ _gpu_uncounted.survey_inside }}"
      loop_control: *each_call
      delegate_to: "{{ _gpu_call.host }}"
      run_once: true
      register: _gpu_survey_inside_for_others
      changed_when: false
      failed_when: false

    - name: Count the live jobs of the whole play  # noqa: run-once[task]
      cleanslate.gpu._guard_rollout:
        step: count
      run_once: true
      delegate_to: localhost
      register: _gpu_count

    - name: Compare the count with gpu_reset_confirm
      cleanslate.gpu._guard_rollout:
        step: apply_count
      delegate_to: localhost
      register: _gpu_part
