---
argument_specs:
  main:
    short_description: Pass only if the GPUs are clean and usable
    description: Runs M(cleanslate.gpu.gpu_memory_assert). It also takes the variables of C(gpu_targets) and C(gpu_report).
    # ./dev docs writes the rest from plugins/plugin_utils/_input/roles.py. Make your change there.
    options:
      gpu_reset_expect_gpus:
        description: Fail if the container has fewer cards than this.
        type: int
      gpu_reset_need_gpus:
        description: Pass if this many of the cards are clean, healthy and unclaimed, and choose those that
          are closest to each other. No live job is ended for it.
        type: int
      gpu_reset_cuda_probe:
        description: Make a CUDA context on each card, then allocate, write and read back, inside the container
          and under its confinement. The probe needs Python and libcuda there, and is otherwise reported as
          not run. C(prelaunch.yml) defaults to V(true).
        type: bool
        default: false
      gpu_reset_claim:
        description: Reserve the cards under this name once they have passed, until a job takes them. Anybody
          else who asks for them meanwhile gets the reason V(claimed).
        type: str
      gpu_reset_claim_seconds:
        description: Seconds after which a claim ends if no job has taken the cards.
        type: raw
        default: 300
      gpu_reset_verify_wait:
        description: Seconds to wait for the cards to become clean and for their fabric to complete.
        type: raw
        default: 0
