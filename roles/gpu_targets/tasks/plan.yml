---
- name: Check the variables and plan the visits  # noqa: run-once[task]
  cleanslate.gpu.run_stage:
    stage: plan
  run_once: true
