---
argument_specs:
  main:
    short_description: End what holds a container's GPUs
    description: Runs M(cleanslate.gpu.pct_gpu_reset) on the node, or M(cleanslate.gpu.gpu_release) inside the
      container. It also takes the variables of C(gpu_targets) and C(gpu_report).
    # ./dev docs writes the rest from plugins/plugin_utils/_input/roles.py. Make your change there.
    options:
      gpu_reset_live_jobs:
        description: What to do about a job that is alive. V(end) ends it, V(end_hung) ends it only if it
          is hung, and V(end_idle) also if it has been unused for C(gpu_reset_idle_after). V(fail) reports
          C(busy), and V(wait) waits up to C(gpu_reset_timeout) for it to finish. Leftovers of dead jobs are
          always ended. C(reset_fleet.yml) and C(prelaunch.yml) default to V(fail).
        type: str
        choices: [end, end_hung, end_idle, fail, wait]
        default: end
      gpu_reset_restart:
        description: When to restart the container. V(if_needed) does so only where signals have failed and
          a restart can help. C(prelaunch.yml), C(watchdog.yml) and C(gpu_runs.yml) default to V(never).
        type: str
        choices: [if_needed, never, always]
        default: if_needed
      gpu_reset_remote_restart:
        description: Allow a restart from a machine that is not the node. If it is interrupted, the container
          stays down.
        type: bool
        default: false
      gpu_reset_spare_newer_than:
        description: Spare jobs that started after this time, given in ISO 8601 with a zone or as seconds
          since the epoch.
        type: raw
      gpu_reset_end_pattern:
        description: Also end torch processes that have no GPU context yet, if their command line matches
          this regular expression.
        type: str
      gpu_reset_grace:
        description: Seconds for a job to save after SIGTERM. The time stretches, up to tenfold, while the
          job writes files.
        type: raw
        default: 30
      gpu_reset_hung_grace:
        description: Seconds after SIGTERM for a job that has been stalled, or unused and asleep, for longer
          than C(gpu_reset_grace). If the job wakes, it gets the whole grace.
        type: raw
        default: 2
      gpu_reset_release_wait:
        description: Seconds for a killed holder that is still working on its exit.
        type: raw
        default: 90
      gpu_reset_timeout:
        description: Seconds for everything after the grace. It also bounds a wait for a live job or for another
          reset.
        type: raw
        default: 300
      gpu_reset_ready_wait:
        description: Seconds for a card's NVLink fabric to complete.
        type: raw
        default: 30
      gpu_reset_shm:
        description: Whether the data in the container's C(/dev/shm) must survive a restart.
        type: str
        choices: [keep, discard]
        default: keep
      gpu_reset_tmp:
        description: Whether the files in the container's C(/tmp) must survive a restart.
        type: str
        choices: [keep, discard]
        default: keep
      gpu_reset_allow_pending:
        description: Restart although the start will commit pending changes to the container's config.
        type: bool
        default: false
      gpu_reset_start_stopped:
        description: Start the container if somebody else has stopped it.
        type: bool
        default: false
      gpu_reset_boot_command:
        description: A shell command, repeated inside the container after a start until it succeeds.
        type: str
      gpu_reset_notify:
        description: Apprise URLs to which the controller sends a message about each event. They are secrets.
        type: raw
      gpu_reset_notify_users:
        description: Apprise URLs by the name of a container's user, who gets the messages about their own
          jobs. They are secrets.
        type: raw
