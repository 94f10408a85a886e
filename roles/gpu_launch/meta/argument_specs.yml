---
argument_specs:
  main:
    short_description: Start a run and see it take the cards
    description: Runs M(cleanslate.gpu.pct_gpu_launch), on the cards that an earlier role has passed or that
      C(gpu_reset_claim) holds. It also takes the variables of C(gpu_targets) and C(gpu_report).
    options:
      gpu_launch_command:
        description: The shell line that starts the run. Secrets belong in C(gpu_launch_env), as a command line is
          public in its container.
        type: str
      gpu_launch_user:
        description: The container's user, by name or uid. The run gets that user's groups and login environment.
        type: str
        default: root
      gpu_launch_chdir:
        description: The folder in which it starts. By default the user's home, to which V(~) and a relative path
          refer.
        type: str
      gpu_launch_env:
        description: Variables for the run, over those of the login.
        type: raw
      gpu_launch_log:
        description: The file for its output, relative to C(gpu_launch_chdir). An earlier file of that name gets a
          number. By default, a new one in the user's home.
        type: str
      gpu_launch_wait:
        description: Seconds for it to take a card. A run that takes longer fails the task, and is left running.
        type: raw
        default: 300
      gpu_launch_baseline:
        description: The artifact C(gpu_baseline) of an earlier job. If given, a run starts only in containers that it
          has as ready, on their cards and under their claim.
        type: dict
      gpu_launch_retries:
        description: How often C(watchdog.yml) may start the run again. Given at the launch, it stays with the run; given
          to the watchdog, it serves the runs that have none. Without either, it is 0.
        type: int
      gpu_launch_same:
        description: For C(relaunch.yml), in place of a command. Start the one job that it ends again, as it ran.
        type: bool
        default: false
      gpu_launch_together:
        description: For C(relaunch.yml). The chosen containers run one job together, as the parts of one run.
        type: bool
        default: false
      gpu_run:
        description: The run's name, at its launch and in C(gpu_runs.yml). By default it is the name of its script.
        type: raw
      gpu_run_state:
        description: For C(gpu_runs.yml), what is to become of the run that C(gpu_run) names. It is V(started),
          V(stopped), V(restarted), or V(absent), which stops the run and forgets it.
        type: str
