# SPDX-License-Identifier: GPL-3.0-or-later
# ./dev docs writes this file from plugins/module_utils/_request/options.py. Make your change there.
from __future__ import annotations


class ModuleDocFragment:
    INTERNAL = r"""
options:
  _role:
    description: Internal. What a role knows from the inventory and from its earlier steps.
    type: dict
  _controller:
    description: Internal. Where to write progress, and the controller's CA certificate.
    type: dict
  _libraries:
    description: Internal. The controller's proxmoxer and pynvml.
    type: str
"""

    PROXMOX = r"""
options:
  vmid:
    description: The container, by its id, or by its name if no other in the cluster has it. It also takes
      a list, a text such as V(200,201), or V(all) for every running container with a GPU. With it, the
      module runs as root on the node. Without it, the module acts on the machine where it runs.
    type: raw
  match_tags:
    description: Leave out containers that have none of these Proxmox tags.
    type: list
    elements: str
  match_names:
    description: Leave out containers whose name fits none of these shell patterns.
    type: list
    elements: str
  api_host:
    description: The host of the Proxmox API. With no credentials at all, the module acts as C(root@pam)
      through C(pvesh). Incomplete credentials are refused. If it is not given, it is read from E(PROXMOX_HOST).
    type: str
  api_port:
    description: The API's port. If it is not given, it is read from E(PROXMOX_PORT).
    type: int
    default: 8006
  api_user:
    description: The user with its realm, by default C(root@pam). If it is not given, it is read from
      E(PROXMOX_USER).
    type: str
  api_password:
    description: The user's password. It wins over a token. If it is not given, it is read from E(PROXMOX_PASSWORD).
    type: str
  api_otp:
    description: A one-time password to go with O(api_password). If it is not given, it is read from E(PROXMOX_OTP).
    type: str
  api_token_id:
    description: The token's name, or its whole C(user@realm!name). If it is not given, it is read from
      E(PROXMOX_TOKEN_ID).
    type: str
  api_token_secret:
    description: The token's secret. If it is not given, it is read from E(PROXMOX_TOKEN_SECRET).
    type: str
  validate_certs:
    description: Whether to verify the API's certificate. If it is not given, it is read from E(PROXMOX_VALIDATE_CERTS).
    type: bool
    default: true
  ca_path:
    description: The CA certificate to trust, on the target or on the controller. If it is not given,
      it is read from E(PROXMOX_CA_PATH).
    type: str
  api_timeout:
    description: Seconds for one API request. If it is not given, it is read from E(PROXMOX_API_TIMEOUT).
    type: raw
    default: 5
"""

    CARDS = r"""
options:
  gpus:
    description: Only these of the container's cards, by the node's index, a range such as V(1-7), or
      UUID. By default, all its cards are meant.
    type: raw
  nvml_timeout:
    description: Seconds after which NVML counts as hanging.
    type: raw
    default: 30
"""

    JOBS = r"""
options:
  keep:
    description: Jobs to leave running. Each item is a text in the job's command line, a notebook's name,
      V(user:NAME), V(unit:NAME), V(container:VMID) or V(container:node). If nothing else holds the cards,
      the result is ready with the reason V(kept). An item that matches nothing is refused, unless it
      is written V(optional:ITEM).
    type: raw
    version_added: 1.1.0
  only:
    description: The only jobs to end, named as in O(keep) but never by container. All other live jobs
      count as kept. Leftovers of dead jobs are ended in any case.
    type: raw
    version_added: 1.1.0
  tolerance_mib:
    description: The MiB that a driver may keep on a card that no process holds. At most 256.
    type: int
    default: 4
  hung_after:
    description: A job that has been stalled for this many seconds is hung.
    type: raw
    default: 600
    version_added: 1.1.0
  idle_after:
    description: Seconds for which a job may send its cards no work before the status says so. If it has
      done no other work for as long, the watchdog and a reset with V(end_idle) end it.
    type: raw
    default: 1800
"""

    STACKS = r"""
options:
  stacks:
    description: Read each job's Python stacks with py-spy. Without them, fewer jobs can be shown to be
      hung.
    type: bool
    default: true
    version_added: 1.1.0
  py_spy:
    description: The path of py-spy for the node's architecture, on the controller or on the node. By
      default, any py-spy that is installed on one of them is used.
    type: str
    version_added: 1.1.0
  _py_spy:
    description: Internal. The controller's py-spy.
    type: str
"""

    CHECKS = r"""
options:
  expect_gpus:
    description: Fail if the container has fewer cards than this.
    type: int
  need_gpus:
    description: Pass if this many of the cards are clean, healthy and unclaimed, and choose those that
      are closest to each other. No live job is ended for it.
    type: int
    version_added: 1.1.0
  cuda_probe:
    description: Make a CUDA context on each card, then allocate, write and read back, inside the container
      and under its confinement. The probe needs Python and libcuda there, and is otherwise reported as
      not run.
    type: bool
    default: false
"""

    CLAIM = r"""
options:
  claim:
    description: Reserve the cards under this name once they have passed, until a job takes them. Anybody
      else who asks for them meanwhile gets the reason V(claimed).
    type: str
    version_added: 1.1.0
"""

    CLAIM_SECONDS = r"""
options:
  claim_seconds:
    description: Seconds after which a claim ends if no job has taken the cards.
    type: raw
    default: 300
    version_added: 1.1.0
"""

    VERIFY = r"""
options:
  wait:
    description: Seconds to wait for the cards to become clean and for their fabric to complete.
    type: raw
    default: 0
"""

    RELEASE = r"""
options:
  spare_newer_than:
    description: Spare jobs that started after this time, given in ISO 8601 with a zone or as seconds
      since the epoch.
    type: raw
  end_pattern:
    description: Also end torch processes that have no GPU context yet, if their command line matches
      this regular expression.
    type: str
"""

    ENDING = r"""
options:
  grace:
    description: Seconds for a job to save after SIGTERM. The time stretches, up to tenfold, while the
      job writes files.
    type: raw
    default: 30
  hung_grace:
    description: Seconds after SIGTERM for a job that has been stalled, or unused and asleep, for longer
      than O(grace). If the job wakes, it gets the whole grace.
    type: raw
    default: 2
    version_added: 1.1.0
  release_wait:
    description: Seconds for a killed holder that is still working on its exit.
    type: raw
    default: 90
  timeout:
    description: Seconds for everything after the grace. It also bounds a wait for a live job or for another
      reset.
    type: raw
    default: 300
  ready_wait:
    description: Seconds for a card's NVLink fabric to complete.
    type: raw
    default: 30
"""

    RESTART = r"""
options:
  shm:
    description: Whether the data in the container's C(/dev/shm) must survive a restart.
    type: str
    choices: [keep, discard]
    default: keep
  tmp:
    description: Whether the files in the container's C(/tmp) must survive a restart.
    type: str
    choices: [keep, discard]
    default: keep
    version_added: 1.2.0
  allow_pending:
    description: Restart although the start will commit pending changes to the container's config.
    type: bool
    default: false
  start_stopped:
    description: Start the container if somebody else has stopped it.
    type: bool
    default: false
  boot_command:
    description: A shell command, repeated inside the container after a start until it succeeds.
    type: str
"""

    RESET = r"""
options:
  vmid:
    description: The container, by its id, or by its name if no other in the cluster has it. It also takes
      a list, a text such as V(200,201), or V(all) for every running container with a GPU. With it, the
      module runs as root on the node. Without it, the module acts on the machine where it runs.
    type: raw
    required: true
  live_jobs:
    description: What to do about a job that is alive. V(end) ends it, V(end_hung) ends it only if it
      is hung, and V(end_idle) also if it has been unused for O(idle_after). V(fail) reports C(busy),
      and V(wait) waits up to O(timeout) for it to finish. Leftovers of dead jobs are always ended.
    type: str
    choices: [end, end_hung, end_idle, fail, wait]
    default: end
  restart:
    description: When to restart the container. V(if_needed) does so only where signals have failed and
      a restart can help.
    type: str
    choices: [if_needed, never, always]
    default: if_needed
  remote_restart:
    description: Allow a restart from a machine that is not the node. If it is interrupted, the container
      stays down.
    type: bool
    default: false
"""

    SIGNALS = r"""
options:
  live_jobs:
    description: What to do about a job that is alive. V(end) ends it, V(end_hung) ends it only if it
      is hung, and V(end_idle) also if it has been unused for O(idle_after). V(fail) reports C(busy),
      and V(wait) waits up to O(timeout) for it to finish. Leftovers of dead jobs are always ended. The
      default is V(end), except inside an LXC container. The tag C(gpu-hold) cannot be read there, so
      a live job is ended only if you set this option.
    type: str
    choices: [end, end_hung, end_idle, fail, wait]
"""

    PURGE = r"""
options:
  purge:
    description: V(if_corrupt) keeps a cache in which no entry looks broken, and so saves the next run
      a cold compile.
    type: str
    choices: [always, if_corrupt]
    default: always
  kinds:
    description: Which caches to purge. V(extensions) is torch's C++ extensions, and V(cuda) is the driver's
      JIT cache.
    type: list
    elements: str
    choices: [inductor, triton, extensions, vllm, cuda, flashinfer]
    default: [inductor, triton]
  paths:
    description: Further cache directories, as the container sees them.
    type: list
    elements: str
  network:
    description: Also purge on network and FUSE file systems, whose users on other machines cannot be
      seen.
    type: bool
    default: false
  shm_debris:
    description: Also remove what dead jobs left in C(/dev/shm), if nothing holds it.
    type: bool
    default: false
  shm_min_age:
    description: Seconds for which a file in C(/dev/shm) must have lain unchanged.
    type: raw
    default: 300
  timeout:
    description: Seconds for the purge of one container.
    type: raw
    default: 300
"""

    LAUNCH = r"""
options:
  command:
    description: The shell line that starts the run. Secrets belong in O(env), as a command line is public
      in its container.
    type: str
  user:
    description: The container's user, by name or uid. The run gets that user's groups and login environment.
    type: str
    default: root
  chdir:
    description: The folder in which the run starts. V(~) and a relative path refer to the user's home,
      the default.
    type: str
  env:
    description: Variables for the run. They win over those of the user's login.
    type: dict
  log:
    description: The file for the run's output, relative to O(chdir). An earlier file of that name gets
      a number. By default, a new file is made in the user's home.
    type: str
  wait:
    description: Seconds for the run to take a card. A run that takes longer fails the task, and is left
      running.
    type: raw
    default: 300
  retries:
    description: How often C(watchdog.yml) may start the run again. Set it when you launch, and the run
      keeps that number.
    type: int
    version_added: 1.2.0
  name:
    description: The run's name. By default it is the name of its script, with a number if another run
      has that.
    type: str
    version_added: 2.0.0
"""

    OWN_LIMITS = r"""
options:
  idle_after:
    description: For how long this run may do no work before the watchdog takes it for stuck. By default,
      the watchdog's own limit holds.
    type: raw
    version_added: 2.0.0
  hung_after:
    description: For how long this run may be stalled before the watchdog takes it for hung. By default,
      the watchdog's own limit holds.
    type: raw
    version_added: 2.0.0
  grace:
    description: The seconds that this run gets to save when it is stopped or started again. By default,
      the grace of the playbook that does so holds.
    type: raw
    version_added: 2.0.0
"""

    LAUNCH_CLAIM = r"""
options:
  claim:
    description: The name under which a gate has claimed cards. The run gets those, and the claim ends.
    type: str
"""

    SAME = r"""
options:
  same:
    description: In place of a command, start the one job that the reset ends again, as it ran.
    type: bool
    default: false
"""

    THEN = r"""
options:
  then:
    description: Further steps in the same task, by the names of their modules. They run in this order,
      and the verification runs whenever any step is given.
    type: dict
    version_added: 1.2.0
    suboptions:
      torchinductor_cache_purge:
        description: Purge caches, as M(cleanslate.gpu.torchinductor_cache_purge) does.
        type: dict
        suboptions:
          purge:
            description: V(if_corrupt) keeps a cache in which no entry looks broken, and so saves the
              next run a cold compile.
            type: str
            choices: [always, if_corrupt]
            default: always
          kinds:
            description: Which caches to purge. V(extensions) is torch's C++ extensions, and V(cuda) is
              the driver's JIT cache.
            type: list
            elements: str
            choices: [inductor, triton, extensions, vllm, cuda, flashinfer]
            default: [inductor, triton]
          paths:
            description: Further cache directories, as the container sees them.
            type: list
            elements: str
          network:
            description: Also purge on network and FUSE file systems, whose users on other machines cannot
              be seen.
            type: bool
            default: false
          shm_debris:
            description: Also remove what dead jobs left in C(/dev/shm), if nothing holds it.
            type: bool
            default: false
          shm_min_age:
            description: Seconds for which a file in C(/dev/shm) must have lain unchanged.
            type: raw
            default: 300
          timeout:
            description: Seconds for the purge of one container.
            type: raw
            default: 300
      gpu_memory_assert:
        description: Verify the cards, as M(cleanslate.gpu.gpu_memory_assert) does.
        type: dict
        suboptions:
          wait:
            description: Seconds to wait for the cards to become clean and for their fabric to complete.
            type: raw
            default: 0
          expect_gpus:
            description: Fail if the container has fewer cards than this.
            type: int
          cuda_probe:
            description: Make a CUDA context on each card, then allocate, write and read back, inside
              the container and under its confinement. The probe needs Python and libcuda there, and is
              otherwise reported as not run.
            type: bool
      pct_gpu_launch:
        description: Start a run, as M(cleanslate.gpu.pct_gpu_launch) does.
        type: dict
        suboptions:
          command:
            description: The shell line that starts the run. Secrets belong in O(then.pct_gpu_launch.env),
              as a command line is public in its container.
            type: str
          user:
            description: The container's user, by name or uid. The run gets that user's groups and login
              environment.
            type: str
            default: root
          chdir:
            description: The folder in which the run starts. V(~) and a relative path refer to the user's
              home, the default.
            type: str
          env:
            description: Variables for the run. They win over those of the user's login.
            type: dict
          log:
            description: The file for the run's output, relative to O(then.pct_gpu_launch.chdir). An earlier
              file of that name gets a number. By default, a new file is made in the user's home.
            type: str
          wait:
            description: Seconds for the run to take a card. A run that takes longer fails the task, and
              is left running.
            type: raw
            default: 300
          retries:
            description: How often C(watchdog.yml) may start the run again. Set it when you launch, and
              the run keeps that number.
            type: int
          name:
            description: The run's name. By default it is the name of its script, with a number if another
              run has that.
            type: str
          idle_after:
            description: For how long this run may do no work before the watchdog takes it for stuck.
              By default, the watchdog's own limit holds.
            type: raw
          hung_after:
            description: For how long this run may be stalled before the watchdog takes it for hung. By
              default, the watchdog's own limit holds.
            type: raw
          grace:
            description: The seconds that this run gets to save when it is stopped or started again. By
              default, the grace of the playbook that does so holds.
            type: raw
          same:
            description: In place of a command, start the one job that the reset ends again, as it ran.
            type: bool
            default: false
"""

    RUN_INFO = r"""
options:
  name:
    description: List only the run of this name.
    type: str
  retries:
    description: The number of retries to assume for a run that was launched without one.
    type: int
"""

    RUN = r"""
options:
  name:
    description: The run's name. It is required.
    type: str
  state:
    description: What is to become of the run. V(started) starts it from its record, unless it is alive.
      V(restarted) first ends it if it is. V(stopped) ends it, with time to save, and the watchdog then
      leaves it alone. V(absent) also forgets it.
    type: str
    choices: [started, stopped, restarted, absent]
  retries:
    description: How often the watchdog may start the run again, from now on.
    type: int
  wait:
    description: Seconds for the run to take a card, unless it was launched with a limit of its own.
    type: raw
    default: 300
  restart:
    description: When to restart the container. V(if_needed) does so only where signals have failed and
      a restart can help.
    type: str
    choices: [if_needed, never, always]
    default: never
"""

    HISTORY = r"""
options:
  limit:
    description: The most entries for each container, up to 1,000.
    type: int
    default: 20
  user:
    description: Show only the jobs of this user of the container, by name.
    type: str
    version_added: 1.2.0
  since:
    description: Show only entries from then on. Give a span such as V(12h), a day in UTC such as V(2026-01-31),
      or a time with its zone.
    type: raw
    version_added: 1.2.0
  name:
    description: Show only the entries about the run of this name.
    type: str
    version_added: 2.0.0
"""
