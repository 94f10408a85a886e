---
argument_specs:
  main:
    short_description: Show who holds which GPU
    description: Runs M(cleanslate.gpu.gpu_holder_info) and changes nothing. It also takes the variables of C(gpu_targets)
      and C(gpu_report).
    options: {}
