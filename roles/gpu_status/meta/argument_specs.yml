---
argument_specs:
  main:
    short_description: Show who holds which GPU
    description: Runs M(cleanslate.gpu.gpu_holder_info) and changes nothing. It also takes the variables of C(gpu_targets)
      and C(gpu_report).
    # ./dev docs writes the rest from plugins/plugin_utils/_input/roles.py. Make your change there.
    options:
      gpu_reset_fail_on_broken:
        description: Fail the status for a card that is lost or unfit, and for a container that a restart
          left down. An unreadable card and an unreachable node always fail it.
        type: bool
        default: false
      gpu_reset_history_limit:
        description: The most entries for each container, up to 1,000.
        type: int
        default: 20
      gpu_reset_history_user:
        description: Show only the jobs of this user of the container, by name.
        type: str
      gpu_reset_history_since:
        description: Show only entries from then on. Give a span such as V(12h), a day in UTC such as V(2026-01-31),
          or a time with its zone.
        type: raw
