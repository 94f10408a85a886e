---
ancestor: null
releases:
  1.0.0:
    release_date: "2026-12-25"
    changes:
      release_summary: Resets a container's GPUs to a verified 0 MiB, for one container, a fleet, or in AWX.
  1.1.0:
    release_date: "2026-12-26"
    changes:
      release_summary: >-
        Thinks in whole jobs, tells a hung one from a healthy one, and launches the next. Playbooks, reports, journals
        and histories of 1.0.0 keep working. Run ``pip install -r requirements.txt`` again, for py-spy.
      major_changes:
        - Each job has a state and Python stacks. ``gpu_reset_live_jobs=end_hung`` ends only hung jobs.
        - A job is ended whole, with its launcher or sweep. systemd, supervisord, Docker, Podman and pm2 are asked to stop
          that one program, and get no signal.
        - "``gpu_reset_keep`` and ``gpu_reset_only`` leave the jobs that you name, with the new reason ``kept``."
        - "``relaunch.yml`` and the role ``gpu_launch`` start a run and see it take the cards: ``launched``, or ``launch_failed``."
        - "``gpu_reset_claim`` holds cards for a launch, and ``gpu_reset_need_gpus`` asks for only some. Others get ``claimed``."
        - "``gpu_history.yml`` shows what was ended, and who asked. Each ended job and restart is also in the node's syslog."
      minor_changes:
        - "``gpu_reset_metrics`` writes Prometheus' text format, and ``monitoring/alerts.yml`` has rules for it."
        - "``gpu_reset_busy_ok`` keeps a fleet run green beside live jobs. ``gpu_reset_fail_on_broken`` fails the status for a lost card."
        - The status of several containers ends with a table, and the HTML page shows problems first.
        - Each role leaves ``gpu_baseline_result``. Rows have ``jobs``, ``ends``, ``stops`` and ``cuda_visible_devices``.
        - A job that has been stalled for longer than its grace gets 2 s after SIGTERM, unless it wakes.
        - A run that is still importing is waited for, so a gate can take up to two minutes longer.
        - Clients of MPS are jobs, where the card could not be verified before.
        - The history is kept for 90 days, not for 20 runs.
        - A run takes longer, and longer still if py-spy must be sent. Install it on the node, or set ``gpu_reset_stacks=false``.
        - AWX - the workflow "GPU gate and launch" is real, and ``awx/playbooks/launch.yml`` needs ``gpu_launch_command``.
          Make the inventory "GPU nodes" yourself before a first import, and import again to get the new surveys.
        - AWX - a slice ends a live job only with ``gpu_reset_confirm``, and publishes its rows under a name of its own.
      security_fixes:
        - Caches are purged with the rights of the user who chose their path, and no program that a user could replace runs as root.
      bugfixes:
        - A verification that died or never ran is not READY, and an earlier report never passes for this run's.
        - The count of live jobs covers the whole play, under ``serial`` and any strategy.
        - A card that idles at a few MiB, or memory that is still falling, causes no restart.
        - More of what would fail a start is found before the stop. A container that was left down is never skipped.
        - A kept ``/dev/shm`` goes only into the boot that the reset started.
        - A rank finishes its checkpoint although another has exited. A log that trickles on does not stretch the grace.
        - Advice fits the way that you ran it, on the node, inside the container or in AWX, and no longer goes in a circle.
        - AWX - an unanswered question no longer overrides the inventory, and a workflow whose gate fails is red.
    modules:
      - {name: gpu_history_info, namespace: "", description: "List what was ended in a container, and who asked for it."}
      - {name: pct_gpu_launch, namespace: "", description: Start a run in a Proxmox container and see it take the cards.}
