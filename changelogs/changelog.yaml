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
  1.2.0:
    release_date: "2026-12-31"
    changes:
      release_summary: >-
        Safe to leave alone at night: a watchdog brings a stuck run back, unused cards are measured, and a slip never
        widens what is ended. Reports, journals, histories and claims of earlier releases still open. Run
        ``pip install -r requirements.txt`` again, and read the breaking changes.
      breaking_changes:
        - An item of ``gpu_reset_keep`` that matches nothing now refuses a run that would end a live job that is not hung.
          Write ``optional:ITEM`` for what may not be running.
        - An empty ``gpu_reset_only``, ``gpu_reset_gpus``, ``gpu_reset_match_tags``, ``gpu_reset_match_names``,
          ``gpu_reset_spare_newer_than``, ``gpu_reset_need_gpus``, ``gpu_reset_live_jobs`` or ``gpu_reset_restart`` is
          refused, and an empty ``gpu_reset_keep`` matches nothing. Leave the variable out, or set it to null.
        - A text for ``gpu_reset_only`` in which a comma could be part of an argument is refused. Write it as a list.
        - A value that Ansible has cut at a space, as in ``-e gpu_launch_command="./run.sh a=b"``, is refused. Put it in a
          file, and pass ``-e @FILE``.
        - With ``-e vmid=200``, no live job is ended if several nodes have a container 200. Choose one with ``--limit``.
        - A module's option name among a role's ``vars``, such as ``keep`` or ``live_jobs``, lets no live job be ended.
          Add the prefix ``gpu_reset_``.
        - Inside an LXC container and without a token, the tag ``gpu-hold`` cannot be read, so no live job is ended. Pass
          ``gpu_reset_live_jobs=end``, or ``live_jobs=end`` to ``gpu_release``.
        - Under ``serial`` or ``free`` in a play of your own, ``gpu_reset_confirm`` is a ceiling, and is needed for a single
          live job too. Set it to the most containers in which you mean to end one.
        - A restart keeps the files in ``/tmp``, and is refused where it cannot, as from the controller. Pass
          ``gpu_reset_tmp=discard``, or ``tmp=discard`` to the module, to give them up.
        - "``relaunch.yml`` purges only broken caches. Set ``gpu_reset_purge=always`` to purge all."
        - A reset no longer sends py-spy for leftovers alone. For their stacks, run ``gpu_status.yml`` first, or install py-spy
          on the node.
        - A stuck job with a logger's thread, such as wandb's, is ``idle``, and a lone kernel at idle power is ``unknown``,
          as healthy jobs can look the same. ``end_hung`` leaves them. Use ``gpu_reset_live_jobs=end_idle`` for the first.
        - A claim belongs to its name and its container. To renew or use one, give the same ``vmid`` too.
        - The controller needs nvidia-ml-py 12.570.86, proxmoxer 2.3.0, requests 2.28.1 and py-spy 0.4.2. Nodes on
          ppc64le are not served.
        - AWX - build the execution environment again, now on CentOS Stream 9, and import again. The import adds a
          schedule that runs the watchdog every five minutes.
      major_changes:
        - "``watchdog.yml`` starts a hung, unused or crashed run again, up to ``gpu_launch_retries`` times. Its reasons are
          ``running``, ``finished``, ``gave_up`` and ``no_run``. ``systemd/`` has a timer for it."
        - Each job has ``unused_seconds``, and ``gpu_reset_live_jobs=end_idle`` ends jobs that have left their cards unused
          for ``gpu_reset_idle_after``.
        - "``gpu_reset_notify`` tells of each event through Apprise, which the controller then needs."
        - "``gpu_launch_same=true`` starts the job that ``relaunch.yml`` ends again, as it ran."
        - "``gpu_reset_via=host`` serves a VM, or a machine without Proxmox."
        - Each playbook is one module run for each node, and a reset takes about half the time. ``pct_gpu_reset`` and
          ``gpu_release`` take further steps in ``then``.
      minor_changes:
        - "``gpu_reset_keep`` takes a notebook's name, and the name of the script or server that runs a job."
        - "``gpu_reset_history_user`` and ``gpu_reset_history_since`` filter the history."
        - A launched run gets ``/etc/environment`` and ``limits.conf``, and not the cards of a kept job. Its claim lasts until
          it takes a card, and the status says how it ended. The container needs ``prlimit``.
        - The verification names more causes for cards that cannot be used, such as a ``libcuda`` of another version.
        - Rows have ``runs``, and a card's ``state`` can be ``idle``.
        - "``monitoring/alerts.yml`` has rules for unreadable cards, unreachable nodes, failed runs, unused cards and the
          watchdog. Load it again."
        - The breaker counts only containers that failed after we had changed something.
      security_fixes:
        - Values of ``gpu_launch_env`` in a log's tail, and signed URLs, no longer reach the report, the history or syslog.
          Entries that 1.1.0 wrote to ``/var/lib/cleanslate-gpu/history/`` may still have them.
      bugfixes:
        - A checkpoint that is being written is waited for before the first signal. A job that ignores SIGTERM, uploads, or
          saves through its launcher gets its time.
        - IPython, an editor, another user's run on the same port and another pm2 app are no longer ended or stopped.
          MPS keeps its control daemon.
        - An idle ZeroMQ server, and a job that waits for a pipe, a signal or a thread of its own, are never ``hung``. A
          deadlocked ``DataLoader`` worker is, and so are ranks whose rank 0 has exited.
        - The history lists each job that was ended, and no other, with the true outcome.
        - A second ``relaunch.yml`` never leaves two copies of a run.
        - A Triton entry with a temporary file of an older release is recognised.
    objects:
      playbook:
        - {name: watchdog, namespace: null, description: Start a hung or crashed run again.}
  2.0.0:
    release_date: "2026-12-31"
    changes:
      release_summary: >-
        Runs have names, and the watchdog knows them by a cgroup and a record on the node's disk. A run can span several
        machines, and none dies without its owner being told why. Playbooks that follow the manual of 1.2.0 keep working,
        except as listed below, and all that earlier releases have stored still opens. The watchdog goes on looking after
        the runs that 1.2.0 has launched.
      security_fixes:
        - On ansible-core 2.15 to 2.18, a template in a job's command line, such as ``{{ 6*7 }}``, was evaluated on the
          controller. Any user of a container could thus run code there. No text from a container or a stored record is
          templated any more. Upgrade now if you use one of those versions, as AWX's stock image and Ubuntu 24.04 do.
        - A user of a container could have root's finished run started again, by copying a variable of that run into a
          job of their own. A run's processes are now known by their cgroup.
      breaking_changes:
        - A run whose container or node is stopped or rebooted under it is now ``interrupted``, and the watchdog starts it
          again if it has a retry left. To stop a run for good, use ``gpu_runs.yml -e gpu_run=NAME -e gpu_run_state=stopped``.
        - A run's record now lies in ``/var/lib/cleanslate-gpu/runs/``, and includes the values of ``gpu_launch_env``. Only
          root can read it, but a backup of the node has it. ``gpu_run_state=absent`` removes it.
        - A failure anywhere in a pipe or in a background job of ``gpu_launch_command``, or an uncaught exception at the end
          of the log, now makes the run ``crashed``, and it is retried. If such a failure is harmless, append ``|| true`` to
          that command.
        - One command with other variables or on other cards is now a second run, where it used to count as already
          running. To replace a run, give both launches the same ``gpu_run``.
        - Without any ``vmid``, ``watchdog.yml`` and ``gpu_history.yml`` now serve all containers, where they used to
          refuse. Set ``vmid`` to serve fewer.
        - An empty ``gpu_launch_user`` is refused, where it used to mean root. Write ``root``, or leave it out.
        - A shell line that runs several programs, such as ``eval & train``, no longer counts for ``gpu_reset_only``.
          Name a text from the job's own command line.
        - An ntfy URL without a topic and a mail URL without an address are refused, as they could never be delivered.
          Messages have new titles, so adjust any filter on them.
        - With a driver other than series 580, no job is unused until the node has once seen a job at work under that
          driver. That happens by itself at the second look at any healthy job.
        - AWX - import ``awx/import.yml`` again. The workflow now requires its container. The watchdog's schedule has moved
          to ``awx/schedule.yml``, which you import once the watchdog has its credential.
      major_changes:
        - "``gpu_runs.yml`` lists the runs, and stops, starts, restarts or forgets one by its name, ``gpu_run``. The modules
          ``gpu_run`` and ``gpu_run_info`` do the same in your own play."
        - "``gpu_launch_together=true`` launches one run in several containers, on one node or several. It is judged, stopped
          and started again as a whole, and the status shows the odd rank with its machine."
        - Whether a job has used its cards is read from the job itself, so that one small step from any thread counts.
          Each job has ``card_idle_seconds``.
        - Every change of a run's state is one message and one entry in the history, with the run's error and the command to
          type next. ``gpu_reset_notify_users`` sends users the messages about their own jobs.
      minor_changes:
        - A run's ``state`` can also be ``paused`` or ``interrupted``, and a container's ``reason`` can be ``retry_due``.
        - A run keeps the ``gpu_reset_idle_after``, ``gpu_reset_hung_after``, ``gpu_reset_grace`` and ``gpu_launch_wait``
          with which it was launched.
        - The status heads a container whose jobs are healthy with IN USE, and shows each run by name and attempt.
        - New messages tell of a job that holds cards without using them, and of one that will be ended for that.
        - A message's paths and commands can be pasted. A delivery has 20 seconds and three tries.
        - "``gpu_history.yml`` shows launches, crashes, retries and finishes, and takes ``gpu_run``."
        - The metrics ``cards_held`` and ``cards_unused`` have a ``user``. ``runs``, ``idling_jobs`` and
          ``job_card_idle_seconds`` are new too, and ``monitoring/dashboard.json`` is a Grafana dashboard.
        - The systemd unit writes metrics, and ``GpuWatchdogMissing`` also fires if no pass has ever written any. Copy the
          units and load ``monitoring/alerts.yml`` again.
        - AWX has the templates "GPU runs" and "GPU history", and credential types for message URLs and a launch's variables.
        - Rows have ``jobs_left_out`` and ``held``, and jobs have ``run``, ``idles`` and ``missing_ranks``.
        - The manual is rewritten, and each of its commands that shows an output is tested.
      bugfixes:
        - The watchdog no longer ends a healthy run, starts a finished or replaced one again, or keeps dead runs down behind
          the breaker. An ended attempt no longer carries out the rest of its shell line.
        - A job that takes small steps from a side thread, or waits for answers from a service, is no longer taken for unused.
        - "``gpu_reset_keep`` and ``gpu_reset_only`` match an absolute path."
        - The watchdog works with ``gpu_launch_env`` in the inventory, and each container's messages go to its own
          ``gpu_reset_notify``.
        - A sparse or deep ``/tmp`` is put back after a restart, and an interrupted copy is finished. If 1.2.0 has left a
          folder ``/tmp/before-restart-*`` in a container, take your files from there.
        - A job that ignores SIGTERM gets its grace while it computes.
        - The line that says why a job was ended goes only into a file that is named like a log.
        - A launch is refused before the old job is ended if the node's disk is full, or the container has only BusyBox.
          In a container from an OCI image, the run gets the image's ``PATH``.
        - "``gpu_launch_same`` finds a run that 1.1.0 has launched."
        - A job with ranks on other machines is never started again by halves, under Lightning and DeepSpeed too.
        - A shell script that is started as ``./run.sh``, or that has an option ``-c`` or ``-i`` of its own, is read like any other.
        - ansible-core 2.21 prints no deprecation warning.
    modules:
      - {name: gpu_run, namespace: "", description: "Stop, start, restart or forget a run."}
      - {name: gpu_run_info, namespace: "", description: List the runs and how each of them stands.}
    objects:
      playbook:
        - {name: gpu_runs, namespace: null, description: "List the runs, or stop or start one."}
