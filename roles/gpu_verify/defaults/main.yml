---
# docs/reference.md describes each. _gpu_defaults are those of the playbook, where it has its own.
gpu_reset_expect_gpus:
gpu_reset_cuda_probe: "{{ _gpu_defaults.cuda_probe | default(false) }}"
gpu_reset_verify_wait: 0
gpu_reset_need_gpus:
gpu_reset_claim:
gpu_reset_claim_seconds: 300
