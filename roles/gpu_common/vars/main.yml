---
# What each step has registered. A step is due only where the earlier ones let the work go on.
_gpu_results:
  reset: "{{ _gpu_reset | default({}) }}"
  lookup: "{{ _gpu_lookup | default({}) }}"
  release: "{{ _gpu_release | default({}) }}"
  restart: "{{ _gpu_restart | default({}) }}"
  recheck: "{{ _gpu_recheck | default({}) }}"
  purge: "{{ _gpu_purge | default({}) }}"
  verify: "{{ _gpu_verify | default({}) }}"

# The options api_*, validate_certs and ca_path. They are blank for a module that runs inside a container.
_gpu_login: "{{ _gpu_request.request.login if _gpu_call.logs_in else _gpu_request.no_login }}"
