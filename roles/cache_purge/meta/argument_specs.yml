---
argument_specs:
  main:
    short_description: Remove compile caches that nothing uses
    description: Runs M(cleanslate.gpu.torchinductor_cache_purge), also where the job that C(gpu_reset) ended
      had its caches. It also takes the variables of C(gpu_targets) and C(gpu_report).
    # ./dev docs writes the rest from plugins/plugin_utils/_input/roles.py. Make your change there.
    options:
      gpu_reset_purge:
        description: V(if_corrupt) keeps a cache in which no entry looks broken, and so saves the next run
          a cold compile. All playbooks but C(reset_training_node.yml) default to V(if_corrupt).
        type: str
        choices: [always, if_corrupt, never]
        default: always
      gpu_reset_purge_kinds:
        description: Which caches to purge. V(extensions) is torch's C++ extensions, and V(cuda) is the driver's
          JIT cache.
        type: list
        elements: str
        choices: [inductor, triton, extensions, vllm, cuda, flashinfer]
        default: [inductor, triton]
      gpu_reset_purge_paths:
        description: Further cache directories, as the container sees them.
        type: list
        elements: str
      gpu_reset_purge_network:
        description: Also purge on network and FUSE file systems, whose users on other machines cannot be
          seen.
        type: bool
        default: false
      gpu_reset_purge_shm_debris:
        description: Also remove what dead jobs left in C(/dev/shm), if nothing holds it.
        type: bool
        default: false
      gpu_reset_purge_shm_min_age:
        description: Seconds for which a file in C(/dev/shm) must have lain unchanged.
        type: raw
        default: 300
