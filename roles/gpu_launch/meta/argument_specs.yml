---
argument_specs:
  main:
    short_description: Start a run and see it take the cards
    description: Runs M(cleanslate.gpu.pct_gpu_launch), on the cards that an earlier role has passed or that
      C(gpu_reset_claim) holds. It also takes the variables of C(gpu_targets) and C(gpu_report).
    # ./dev docs writes the rest from plugins/plugin_utils/_input/roles.py. Make your change there.
    options:
      gpu_launch_command:
        description: The shell line that starts the run. Secrets belong in C(gpu_launch_env), as a command
          line is public in its container.
        type: str
      gpu_launch_user:
        description: The container's user, by name or uid. The run gets that user's groups and login environment.
        type: str
        default: root
      gpu_launch_chdir:
        description: The folder in which the run starts. V(~) and a relative path refer to the user's home,
          the default.
        type: str
      gpu_launch_log:
        description: The file for the run's output, relative to C(gpu_launch_chdir). An earlier file of that
          name gets a number. By default, a new file is made in the user's home.
        type: str
      gpu_launch_wait:
        description: Seconds for the run to take a card. A run that takes longer fails the task, and is left
          running.
        type: raw
        default: 300
      gpu_launch_same:
        description: In place of a command, start the one job that the reset ends again, as it ran.
        type: bool
        default: false
      gpu_launch_env:
        description: Variables for the run. They win over those of the user's login.
        type: raw
      gpu_launch_retries:
        description: How often C(watchdog.yml) may start the run again. Set it when you launch, and the run
          keeps that number. If you set it on C(watchdog.yml) instead, it applies to every run that was launched
          without one. Without either, it is 0.
        type: int
      gpu_launch_baseline:
        description: The artifact C(gpu_baseline) of an earlier job. If it is given, a run starts only in
          the containers that it lists as ready, on their cards and under their claim.
        type: dict
      gpu_launch_together:
        description: For C(relaunch.yml). The chosen containers run one job together, as the parts of one
          run.
        type: bool
        default: false
      gpu_run:
        description: The run's name. By default it is the name of its script, with a number if another run
          has that.
        type: raw
      gpu_run_state:
        description: What is to become of the run. V(started) starts it from its record, unless it is alive.
          V(restarted) first ends it if it is. V(stopped) ends it, with time to save, and the watchdog then
          leaves it alone. V(absent) also forgets it.
        type: str
