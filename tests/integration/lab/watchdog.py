"""The watchdog's pass without Ansible around it, for tests that need many."""

_STEPS = {"gpu_memory_assert": {}, "pct_gpu_launch": {}}


def start_pass(node, retries=None, **options):
    role = {"watches": True, "confirmed": ["200"]}
    then = {**_STEPS, "pct_gpu_launch": {"retries": retries}}
    settings = {"restart": "never", "hung_after": 1, "grace": 1, **options}
    return node.start_module("pct_gpu_reset", vmid=200, then=then, _role=role, **settings)


def then_healthy(first, later):
    """Return a command line that runs `first` in the first attempt, and `later` in the others."""
    return f'if [ "$GPU_LAUNCH_ATTEMPT" = 1 ]; then exec {first.command}; else exec {later.command}; fi'
