---
# docs/reference.md describes each. A template tells our default from the same value of the user's.
gpu_reset_expect_gpus:
gpu_reset_cuda_probe: "{{ false }}"
gpu_reset_verify_wait: 0
gpu_reset_need_gpus:
gpu_reset_claim:
gpu_reset_claim_seconds: 300
