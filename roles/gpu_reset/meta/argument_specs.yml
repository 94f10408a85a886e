---
argument_specs:
  main:
    short_description: End what holds a container's GPUs
    description: Runs M(cleanslate.gpu.pct_gpu_reset) on the node, or M(cleanslate.gpu.gpu_release) inside the
      container. It also takes the variables of C(gpu_targets) and C(gpu_report).
    options:
      gpu_reset_live_jobs:
        description: What to do about a job that is alive. Leftovers of dead jobs are always ended. V(end) ends
          it, V(end_hung) only if it is hung, V(end_idle) if it is hung or unused for C(gpu_reset_idle_after),
          V(fail) reports C(busy), V(wait) waits up to O(gpu_reset_timeout) for it to finish. C(reset_fleet.yml)
          and C(prelaunch.yml) default to V(fail).
        type: str
        choices: [end, end_hung, end_idle, fail, wait]
        default: end
      gpu_reset_grace:
        description: Seconds for a job to save after SIGTERM. It stretches, up to tenfold, while the job writes
          files.
        type: raw
        default: 30
      gpu_reset_release_wait:
        description: Seconds for a killed holder that is still working on its exit.
        type: raw
        default: 90
      gpu_reset_timeout:
        description: Seconds for everything after the grace. It also bounds a wait for a live job or for another
          run.
        type: raw
        default: 300
      gpu_reset_ready_wait:
        description: Seconds for a card's NVLink fabric to complete.
        type: raw
        default: 30
      gpu_reset_spare_newer_than:
        description: Spare jobs that started after this time, given in ISO 8601 with a zone or as seconds since
          the epoch.
        type: raw
      gpu_reset_end_pattern:
        description: Also end torch processes that have no GPU context yet, if their command line matches this
          regular expression.
        type: str
      gpu_reset_restart:
        description: When to restart the container. V(if_needed) does so only where signals have failed and it
          can help. C(prelaunch.yml) defaults to V(never).
        type: str
        choices: [if_needed, never, always]
        default: if_needed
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
      gpu_reset_remote_restart:
        description: Allow a restart from a machine that is not the node. If it is interrupted, the container
          stays down.
        type: bool
        default: false
      gpu_reset_hung_grace:
        description: Seconds after SIGTERM for a job that has been stalled, or unused and asleep, for longer than C(gpu_reset_grace). If it
          wakes, it gets the whole grace.
        type: raw
        default: 2
      gpu_reset_notify:
        description: Apprise URLs to tell of each event, from the controller. They are secrets.
        type: raw
      gpu_reset_notify_users:
        description: Apprise URLs by the name of a container's user, who gets the messages about their own jobs.
          They are secrets.
        type: raw
