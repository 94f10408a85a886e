---
# ./dev docs writes this file from plugins/plugin_utils/_input/roles.py. Make your change there.
# docs/reference.md describes each variable.
gpu_reset_expect_gpus: null
gpu_reset_need_gpus: null
gpu_reset_cuda_probe: "{{ false }}"
gpu_reset_claim: null
gpu_reset_claim_seconds: 300
gpu_reset_verify_wait: 0
