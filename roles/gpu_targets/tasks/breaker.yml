---
- name: Stop the rollout if too many containers have failed  # noqa: run-once[task]
  cleanslate.gpu.run_stage:
    stage: breaker
  run_once: true
