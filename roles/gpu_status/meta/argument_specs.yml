---
argument_specs:
  main:
    short_description: Show who holds which GPU
    description: Runs M(cleanslate.gpu.gpu_holder_info) and changes nothing. It also takes the variables of C(gpu_targets)
      and C(gpu_report).
    options:
      gpu_reset_fail_on_broken:
        description: Fail the status for a card that is lost or unfit, and for a container that a restart left down.
          An unreadable card and an unreachable node always fail it.
        type: bool
        default: false
      gpu_reset_history_limit:
        description: The most entries that C(gpu_history.yml) shows for each container.
        type: int
        default: 20
