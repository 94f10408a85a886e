# SPDX-License-Identifier: GPL-3.0-or-later
"""The modules' options, in groups that mirror the doc fragments of the same names."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.common.parameters import env_fallback


def _or_from(variable: str, kind: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "fallback": (env_fallback, [variable]), **more}


_INTERNAL = {
    "_role": {"type": "dict"},
    "_controller": {"type": "dict"},
    "_libraries": {"type": "str", "no_log": True},  # no secret, but too long for the node's log
}
_PROXMOX = {
    "vmid": {"type": "raw"},
    "match_tags": {"type": "list", "elements": "str"},
    "match_names": {"type": "list", "elements": "str"},
    "api_host": _or_from("PROXMOX_HOST", "str"),
    "api_port": _or_from("PROXMOX_PORT", "int", default=8006),
    "api_user": _or_from("PROXMOX_USER", "str"),
    "api_password": _or_from("PROXMOX_PASSWORD", "str", no_log=True),
    "api_otp": _or_from("PROXMOX_OTP", "str", no_log=True),
    "api_token_id": _or_from("PROXMOX_TOKEN_ID", "str", no_log=False),
    "api_token_secret": _or_from("PROXMOX_TOKEN_SECRET", "str", no_log=True),
    "validate_certs": _or_from("PROXMOX_VALIDATE_CERTS", "bool", default=True),
    "ca_path": _or_from("PROXMOX_CA_PATH", "str"),
    "api_timeout": _or_from("PROXMOX_API_TIMEOUT", "raw", default=5),
}
_CARDS = {
    "gpus": {"type": "raw"},
    "keep": {"type": "raw"},
    "only": {"type": "raw"},
    "tolerance_mib": {"type": "int", "default": 4},
    "nvml_timeout": {"type": "raw", "default": 30},
    "hung_after": {"type": "raw", "default": 600},
    "idle_after": {"type": "raw", "default": 1800},
}
_STACKS = {
    "stacks": {"type": "bool", "default": True},
    "py_spy": {"type": "str"},
    "_py_spy": {"type": "str", "no_log": True},
}
_CHECKS = {
    "expect_gpus": {"type": "int"},
    "need_gpus": {"type": "int"},
    "cuda_probe": {"type": "bool", "default": False},
}
_CLAIM_SECONDS = {"claim_seconds": {"type": "raw", "default": 300}}
_CLAIM = {"claim": {"type": "str"}, **_CLAIM_SECONDS}
_LAUNCH = {
    "command": {"type": "str", "no_log": True},
    "user": {"type": "str", "default": "root"},
    "chdir": {"type": "str"},
    "env": {"type": "dict", "no_log": True},
    "log": {"type": "str"},
    "wait": {"type": "raw", "default": 300},
    "retries": {"type": "int"},
    "name": {"type": "str"},
    "idle_after": {"type": "raw"},
    "hung_after": {"type": "raw"},
    "grace": {"type": "raw"},
}
_LIVE_JOBS = ["end", "end_hung", "end_idle", "fail", "wait"]
_ENDING = {
    "grace": {"type": "raw", "default": 30},
    "hung_grace": {"type": "raw", "default": 2},
    "release_wait": {"type": "raw", "default": 90},
    "timeout": {"type": "raw", "default": 300},
    "ready_wait": {"type": "raw", "default": 30},
}
_RELEASE = {
    "live_jobs": {"type": "str", "choices": _LIVE_JOBS, "default": "end"},
    **_ENDING,
    "spare_newer_than": {"type": "raw"},
    "end_pattern": {"type": "str"},
}
_RESTART: dict[str, dict[str, Any]] = {
    "vmid": {"type": "raw", "required": True},
    "restart": {"type": "str", "choices": ["if_needed", "never", "always"], "default": "if_needed"},
    "shm": {"type": "str", "choices": ["keep", "discard"], "default": "keep"},
    "tmp": {"type": "str", "choices": ["keep", "discard"], "default": "keep"},
    "allow_pending": {"type": "bool", "default": False},
    "start_stopped": {"type": "bool", "default": False},
    "boot_command": {"type": "str"},
}
_PURGE = {
    "purge": {"type": "str", "choices": ["always", "if_corrupt"], "default": "always"},
    "kinds": {
        "type": "list",
        "elements": "str",
        "choices": ["inductor", "triton", "extensions", "vllm", "cuda", "flashinfer"],
        "default": ["inductor", "triton"],
    },
    "paths": {"type": "list", "elements": "str"},
    "network": {"type": "bool", "default": False},
    "shm_debris": {"type": "bool", "default": False},
    "shm_min_age": {"type": "raw", "default": 300},
    "timeout": {"type": "raw", "default": 300},
}

_HISTORY = {
    "limit": {"type": "int", "default": 20},
    "user": {"type": "str"},
    "since": {"type": "raw"},
    "name": {"type": "str"},
}

_WAIT = {"wait": {"type": "raw", "default": 0}}
_OF_THE_RESET = {"expect_gpus": {"type": "int"}, "cuda_probe": {"type": "bool"}}  # its own, unless given
_STEPS = {
    "torchinductor_cache_purge": {"type": "dict", "options": _PURGE},
    "gpu_memory_assert": {"type": "dict", "options": {**_WAIT, **_OF_THE_RESET}},
}
_LAUNCH_STEP = {"pct_gpu_launch": {"type": "dict", "options": {**_LAUNCH, "same": {"type": "bool", "default": False}}}}

SPECS: dict[str, dict[str, Any]] = {
    "pct_gpu_reset": {
        **_INTERNAL,
        **_PROXMOX,
        **_CARDS,
        **_STACKS,
        **_CHECKS,
        **_CLAIM,
        **_RELEASE,
        **_RESTART,
        "remote_restart": {"type": "bool", "default": False},
        "then": {"type": "dict", "options": {**_STEPS, **_LAUNCH_STEP}},
    },
    "gpu_release": {
        **_INTERNAL,
        **_CARDS,
        **_STACKS,
        **_CHECKS,
        **_CLAIM,
        **_RELEASE,
        "live_jobs": {"type": "str", "choices": _LIVE_JOBS},  # in a container, it matters whether it is given
        "then": {"type": "dict", "options": {**_STEPS, **_LAUNCH_STEP}},
    },
    "gpu_memory_assert": {**_INTERNAL, **_PROXMOX, **_CARDS, **_CHECKS, **_CLAIM, **_WAIT},
    "gpu_holder_info": {**_INTERNAL, **_PROXMOX, **_CARDS, **_STACKS},
    "torchinductor_cache_purge": {**_INTERNAL, **_PROXMOX, **_PURGE},
    "pct_gpu_launch": {
        **_INTERNAL,
        **_PROXMOX,
        **_LAUNCH,
        "gpus": _CARDS["gpus"],
        "nvml_timeout": _CARDS["nvml_timeout"],
        "claim": _CLAIM["claim"],
    },
    "gpu_run_info": {**_INTERNAL, **_PROXMOX, **_CARDS, **_STACKS, "name": {"type": "str"}, "retries": {"type": "int"}},
    "gpu_run": {
        **_INTERNAL,
        **_PROXMOX,
        **_CARDS,
        **_STACKS,
        **_CLAIM_SECONDS,
        **_ENDING,
        **_RESTART,
        "vmid": _PROXMOX["vmid"],
        "restart": {**_RESTART["restart"], "default": "never"},
        "name": {"type": "str"},
        "state": {"type": "str", "choices": ["started", "stopped", "restarted", "absent"]},
        "retries": {"type": "int"},
        "wait": _LAUNCH["wait"],
    },
    "gpu_history_info": {**_INTERNAL, **_PROXMOX, **_HISTORY},
}
