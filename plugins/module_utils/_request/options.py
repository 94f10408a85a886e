# SPDX-License-Identifier: GPL-3.0-or-later
"""Every option of the modules, each declared once, in groups.

The argument specs, the parsing and the roles' variables follow from these groups. So do the doc fragments and the
roles' `defaults` and `argument_specs` files, which `./dev docs` writes.
"""

from __future__ import annotations

from .._model.cards import MOST_IDLE_MIB
from .._model.inputs import MAX_SECONDS
from .option import (
    BOOL,
    CARD_NAMES,
    CLAIM_NAME,
    DICT,
    DURATION,
    INT,
    LINE,
    MOMENT,
    MOMENT_OR_SPAN,
    PATHS,
    PATTERN,
    RAW,
    RUN_NAME,
    SELECTORS,
    TEXT,
    TEXTS,
    VARIABLES,
    WORDS,
    Group,
    Option,
)

_ANY_TIME = (0, MAX_SECONDS)
_SOME_TIME = (1, MAX_SECONDS)
_MOST_GPUS = 254
_RETRIES = (0, 1000)

INTERNAL: Group = {
    "_role": Option(DICT, "Internal. What a role knows from the inventory and from its earlier steps."),
    "_controller": Option(DICT, "Internal. Where to write progress, and the controller's CA certificate."),
    # It is no secret, but too long for the node's log.
    "_libraries": Option(TEXT, "Internal. The controller's proxmoxer and pynvml.", no_log=True),
}

PROXMOX: Group = {
    "vmid": Option(
        RAW,
        "The container, by its id, or by its name if no other in the cluster has it. It also takes a list, a text "
        "such as V(200,201), or V(all) for every running container with a GPU. With it, the module runs as root on "
        "the node. Without it, the module acts on the machine where it runs.",
    ),
    "match_tags": Option(WORDS, "Leave out containers that have none of these Proxmox tags.", narrows=True),
    "match_names": Option(TEXTS, "Leave out containers whose name fits none of these shell patterns.", narrows=True),
    "api_host": Option(
        TEXT,
        "The host of the Proxmox API. With no credentials at all, the module acts as C(root@pam) through C(pvesh). "
        "Incomplete credentials are refused.",
        environment="PROXMOX_HOST",
    ),
    "api_port": Option(INT, "The API's port.", default=8006, environment="PROXMOX_PORT"),
    "api_user": Option(TEXT, "The user with its realm, by default C(root@pam).", environment="PROXMOX_USER"),
    "api_password": Option(
        TEXT, "The user's password. It wins over a token.", no_log=True, environment="PROXMOX_PASSWORD"
    ),
    "api_otp": Option(TEXT, "A one-time password to go with O(api_password).", no_log=True, environment="PROXMOX_OTP"),
    "api_token_id": Option(
        TEXT, "The token's name, or its whole C(user@realm!name).", no_log=False, environment="PROXMOX_TOKEN_ID"
    ),
    "api_token_secret": Option(TEXT, "The token's secret.", no_log=True, environment="PROXMOX_TOKEN_SECRET"),
    "validate_certs": Option(
        BOOL, "Whether to verify the API's certificate.", default=True, environment="PROXMOX_VALIDATE_CERTS"
    ),
    "ca_path": Option(
        TEXT, "The CA certificate to trust, on the target or on the controller.", environment="PROXMOX_CA_PATH"
    ),
    "api_timeout": Option(
        DURATION, "Seconds for one API request.", default=5, bounds=(1, 3600), environment="PROXMOX_API_TIMEOUT"
    ),
}

CARDS: Group = {
    "gpus": Option(
        CARD_NAMES,
        "Only these of the container's cards, by the node's index, a range such as V(1-7), or UUID. By default, all "
        "its cards are meant.",
        narrows=True,
    ),
    "nvml_timeout": Option(DURATION, "Seconds after which NVML counts as hanging.", default=30, bounds=_SOME_TIME),
}

JOBS: Group = {
    "keep": Option(
        SELECTORS,
        "Jobs to leave running. Each item is a text in the job's command line, a notebook's name, V(user:NAME), "
        "V(unit:NAME), V(container:VMID) or V(container:node). If nothing else holds the cards, the result is ready "
        "with the reason V(kept). An item that matches nothing is refused, unless it is written V(optional:ITEM).",
        added="1.1.0",
    ),
    "only": Option(
        SELECTORS,
        "The only jobs to end, named as in O(keep) but never by container. All other live jobs count as kept. "
        "Leftovers of dead jobs are ended in any case.",
        narrows=True,
        added="1.1.0",
    ),
    "tolerance_mib": Option(
        INT,
        f"The MiB that a driver may keep on a card that no process holds. At most {MOST_IDLE_MIB}.",
        default=4,
        bounds=(0, MOST_IDLE_MIB),
    ),
    "hung_after": Option(
        DURATION,
        "A job that has been stalled for this many seconds is hung.",
        default=600,
        bounds=_SOME_TIME,
        added="1.1.0",
    ),
    "idle_after": Option(
        DURATION,
        "Seconds for which a job may send its cards no work before the status says so. If it has done no other work "
        "for as long, the watchdog and a reset with V(end_idle) end it.",
        default=1800,
        bounds=_SOME_TIME,
    ),
}

STACKS: Group = {
    "stacks": Option(
        BOOL,
        "Read each job's Python stacks with py-spy. Without them, fewer jobs can be shown to be hung.",
        default=True,
        added="1.1.0",
    ),
    "py_spy": Option(
        TEXT,
        "The path of py-spy for the node's architecture, on the controller or on the node. By default, any py-spy "
        "that is installed on one of them is used.",
        added="1.1.0",
    ),
    "_py_spy": Option(TEXT, "Internal. The controller's py-spy.", no_log=True),
}

CHECKS: Group = {
    "expect_gpus": Option(INT, "Fail if the container has fewer cards than this.", bounds=(0, _MOST_GPUS)),
    "need_gpus": Option(
        INT,
        "Pass if this many of the cards are clean, healthy and unclaimed, and choose those that are closest to each "
        "other. No live job is ended for it.",
        bounds=(1, _MOST_GPUS),
        narrows=True,
        added="1.1.0",
    ),
    "cuda_probe": Option(
        BOOL,
        "Make a CUDA context on each card, then allocate, write and read back, inside the container and under its "
        "confinement. The probe needs Python and libcuda there, and is otherwise reported as not run.",
        default=False,
        in_playbooks="C(prelaunch.yml) defaults to V(true).",
    ),
}

CLAIM: Group = {
    "claim": Option(
        CLAIM_NAME,
        "Reserve the cards under this name once they have passed, until a job takes them. Anybody else who asks for "
        "them meanwhile gets the reason V(claimed).",
        added="1.1.0",
    ),
}

CLAIM_SECONDS: Group = {
    "claim_seconds": Option(
        DURATION,
        "Seconds after which a claim ends if no job has taken the cards.",
        default=300,
        bounds=_SOME_TIME,
        added="1.1.0",
    ),
}

VERIFY: Group = {
    "wait": Option(
        DURATION,
        "Seconds to wait for the cards to become clean and for their fabric to complete.",
        default=0,
        bounds=_ANY_TIME,
    ),
}

_LIVE_JOBS = Option(
    TEXT,
    "What to do about a job that is alive. V(end) ends it, V(end_hung) ends it only if it is hung, and V(end_idle) "
    "also if it has been unused for O(idle_after). V(fail) reports C(busy), and V(wait) waits up to O(timeout) for it "
    "to finish. Leftovers of dead jobs are always ended.",
    default="end",
    choices=("end", "end_hung", "end_idle", "fail", "wait"),
    narrows=True,
    in_playbooks="C(reset_fleet.yml) and C(prelaunch.yml) default to V(fail).",
)

RELEASE: Group = {
    "spare_newer_than": Option(
        MOMENT,
        "Spare jobs that started after this time, given in ISO 8601 with a zone or as seconds since the epoch.",
        narrows=True,
    ),
    "end_pattern": Option(
        PATTERN,
        "Also end torch processes that have no GPU context yet, if their command line matches this regular expression.",
    ),
}

ENDING: Group = {
    "grace": Option(
        DURATION,
        "Seconds for a job to save after SIGTERM. The time stretches, up to tenfold, while the job writes files.",
        default=30,
        bounds=_ANY_TIME,
    ),
    "hung_grace": Option(
        DURATION,
        "Seconds after SIGTERM for a job that has been stalled, or unused and asleep, for longer than O(grace). If "
        "the job wakes, it gets the whole grace.",
        default=2,
        bounds=_ANY_TIME,
        added="1.1.0",
    ),
    "release_wait": Option(
        DURATION, "Seconds for a killed holder that is still working on its exit.", default=90, bounds=_ANY_TIME
    ),
    "timeout": Option(
        DURATION,
        "Seconds for everything after the grace. It also bounds a wait for a live job or for another reset.",
        default=300,
        bounds=_SOME_TIME,
    ),
    "ready_wait": Option(DURATION, "Seconds for a card's NVLink fabric to complete.", default=30, bounds=_ANY_TIME),
}

_WHEN_TO_RESTART = Option(
    TEXT,
    "When to restart the container. V(if_needed) does so only where signals have failed and a restart can help.",
    default="if_needed",
    choices=("if_needed", "never", "always"),
    narrows=True,
    in_playbooks="C(prelaunch.yml), C(watchdog.yml) and C(gpu_runs.yml) default to V(never).",
)

RESTART: Group = {
    "shm": Option(
        TEXT,
        "Whether the data in the container's C(/dev/shm) must survive a restart.",
        default="keep",
        choices=("keep", "discard"),
    ),
    "tmp": Option(
        TEXT,
        "Whether the files in the container's C(/tmp) must survive a restart.",
        default="keep",
        choices=("keep", "discard"),
        added="1.2.0",
    ),
    "allow_pending": Option(
        BOOL, "Restart although the start will commit pending changes to the container's config.", default=False
    ),
    "start_stopped": Option(BOOL, "Start the container if somebody else has stopped it.", default=False),
    "boot_command": Option(TEXT, "A shell command, repeated inside the container after a start until it succeeds."),
}

# These belong to pct_gpu_reset alone.
RESET: Group = {
    "vmid": PROXMOX["vmid"]._replace(required=True),
    "live_jobs": _LIVE_JOBS,
    "restart": _WHEN_TO_RESTART,
    "remote_restart": Option(
        BOOL,
        "Allow a restart from a machine that is not the node. If it is interrupted, the container stays down.",
        default=False,
    ),
}

# These belong to gpu_release alone.
SIGNALS: Group = {
    "live_jobs": _LIVE_JOBS._replace(
        description=f"{_LIVE_JOBS.description} The default is V(end), except inside an LXC container. The tag "
        "C(gpu-hold) cannot be read there, so a live job is ended only if you set this option.",
        default=None,
    ),
}

PURGE: Group = {
    "purge": Option(
        TEXT,
        "V(if_corrupt) keeps a cache in which no entry looks broken, and so saves the next run a cold compile.",
        default="always",
        choices=("always", "if_corrupt"),
        in_playbooks="All playbooks but C(reset_training_node.yml) default to V(if_corrupt).",
    ),
    "kinds": Option(
        WORDS,
        "Which caches to purge. V(extensions) is torch's C++ extensions, and V(cuda) is the driver's JIT cache.",
        default=["inductor", "triton"],
        choices=("inductor", "triton", "extensions", "vllm", "cuda", "flashinfer"),
    ),
    "paths": Option(PATHS, "Further cache directories, as the container sees them."),
    "network": Option(
        BOOL,
        "Also purge on network and FUSE file systems, whose users on other machines cannot be seen.",
        default=False,
    ),
    "shm_debris": Option(BOOL, "Also remove what dead jobs left in C(/dev/shm), if nothing holds it.", default=False),
    "shm_min_age": Option(
        DURATION, "Seconds for which a file in C(/dev/shm) must have lain unchanged.", default=300, bounds=_ANY_TIME
    ),
    "timeout": Option(DURATION, "Seconds for the purge of one container.", default=300, bounds=_SOME_TIME),
}

LAUNCH: Group = {
    "command": Option(
        LINE,
        "The shell line that starts the run. Secrets belong in O(env), as a command line is public in its container.",
        no_log=True,
    ),
    "user": Option(
        TEXT,
        "The container's user, by name or uid. The run gets that user's groups and login environment.",
        default="root",
    ),
    "chdir": Option(
        LINE, "The folder in which the run starts. V(~) and a relative path refer to the user's home, the default."
    ),
    "env": Option(VARIABLES, "Variables for the run. They win over those of the user's login.", no_log=True),
    "log": Option(
        LINE,
        "The file for the run's output, relative to O(chdir). An earlier file of that name gets a number. By default, "
        "a new file is made in the user's home.",
    ),
    "wait": Option(
        DURATION,
        "Seconds for the run to take a card. A run that takes longer fails the task, and is left running.",
        default=300,
        bounds=_ANY_TIME,
    ),
    "retries": Option(
        INT,
        "How often C(watchdog.yml) may start the run again. Set it when you launch, and the run keeps that number.",
        bounds=_RETRIES,
        added="1.2.0",
    ),
    "name": Option(
        RUN_NAME,
        "The run's name. By default it is the name of its script, with a number if another run has that.",
        added="2.0.0",
    ),
}

# A launch gives its run these limits. They have no default, because a run without them follows the watchdog's.
OWN_LIMITS: Group = {
    "idle_after": JOBS["idle_after"]._replace(
        description="For how long this run may do no work before the watchdog takes it for stuck. By default, the "
        "watchdog's own limit holds.",
        default=None,
        added="2.0.0",
    ),
    "hung_after": JOBS["hung_after"]._replace(
        description="For how long this run may be stalled before the watchdog takes it for hung. By default, the "
        "watchdog's own limit holds.",
        default=None,
        added="2.0.0",
    ),
    "grace": ENDING["grace"]._replace(
        description="The seconds that this run gets to save when it is stopped or started again. By default, the "
        "grace of the playbook that does so holds.",
        default=None,
        added="2.0.0",
    ),
}

LAUNCH_CLAIM: Group = {
    "claim": Option(
        CLAIM_NAME, "The name under which a gate has claimed cards. The run gets those, and the claim ends."
    ),
}

# Only a launch that follows a reset can repeat the job that the reset has ended.
SAME: Group = {
    "same": Option(
        BOOL,
        "In place of a command, start the one job that the reset ends again, as it ran.",
        default=False,
    ),
}

THEN: Group = {
    "then": Option(
        DICT,
        "Further steps in the same task, by the names of their modules. They run in this order, and the verification "
        "runs whenever any step is given.",
        added="1.2.0",
        suboptions={
            "torchinductor_cache_purge": Option(
                DICT, "Purge caches, as M(cleanslate.gpu.torchinductor_cache_purge) does.", suboptions=PURGE
            ),
            "gpu_memory_assert": Option(
                DICT,
                "Verify the cards, as M(cleanslate.gpu.gpu_memory_assert) does.",
                suboptions={
                    **VERIFY,
                    "expect_gpus": CHECKS["expect_gpus"],
                    "cuda_probe": CHECKS["cuda_probe"]._replace(default=None),  # the reset's own, unless given
                },
            ),
            "pct_gpu_launch": Option(
                DICT,
                "Start a run, as M(cleanslate.gpu.pct_gpu_launch) does.",
                suboptions={**LAUNCH, **OWN_LIMITS, **SAME},
            ),
        },
    ),
}

RUN_INFO: Group = {
    "name": Option(RUN_NAME, "List only the run of this name."),
    "retries": Option(INT, "The number of retries to assume for a run that was launched without one.", bounds=_RETRIES),
}

RUN: Group = {
    "name": Option(RUN_NAME, "The run's name. It is required."),
    "state": Option(
        TEXT,
        "What is to become of the run. V(started) starts it from its record, unless it is alive. V(restarted) first "
        "ends it if it is. V(stopped) ends it, with time to save, and the watchdog then leaves it alone. V(absent) "
        "also forgets it.",
        choices=("started", "stopped", "restarted", "absent"),
    ),
    "retries": Option(INT, "How often the watchdog may start the run again, from now on.", bounds=_RETRIES),
    "wait": LAUNCH["wait"]._replace(
        description="Seconds for the run to take a card, unless it was launched with a limit of its own."
    ),
    "restart": _WHEN_TO_RESTART._replace(default="never"),
}

HISTORY: Group = {
    "limit": Option(INT, "The most entries for each container, up to 1,000.", default=20, bounds=(1, 1000)),
    "user": Option(TEXT, "Show only the jobs of this user of the container, by name.", added="1.2.0"),
    "since": Option(
        MOMENT_OR_SPAN,
        "Show only entries from then on. Give a span such as V(12h), a day in UTC such as V(2026-01-31), or a time "
        "with its zone.",
        added="1.2.0",
    ),
    "name": Option(RUN_NAME, "Show only the entries about the run of this name.", added="2.0.0"),
}
