# SPDX-License-Identifier: GPL-3.0-or-later
"""Which options each module has, and the parsing of their values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._model import inputs
from .._model.errors import bad_input
from . import options as groups
from .option import Group, Option

_LOOKING = (groups.INTERNAL, groups.PROXMOX, groups.CARDS, groups.JOBS, groups.STACKS)
_VERIFYING = (groups.CHECKS, groups.CLAIM, groups.CLAIM_SECONDS)
_RELEASING = (groups.RELEASE, groups.ENDING, groups.THEN)

# Where two groups of a module have the same option, the later one holds.
_GROUPS: dict[str, tuple[Group, ...]] = {
    "pct_gpu_reset": (*_LOOKING, *_VERIFYING, *_RELEASING, groups.RESTART, groups.RESET),
    "gpu_release": (
        groups.INTERNAL,
        groups.CARDS,
        groups.JOBS,
        groups.STACKS,
        *_VERIFYING,
        *_RELEASING,
        groups.SIGNALS,
    ),
    "gpu_memory_assert": (groups.INTERNAL, groups.PROXMOX, groups.CARDS, groups.JOBS, *_VERIFYING, groups.VERIFY),
    "gpu_holder_info": _LOOKING,
    "torchinductor_cache_purge": (groups.INTERNAL, groups.PROXMOX, groups.PURGE),
    "pct_gpu_launch": (
        groups.INTERNAL,
        groups.PROXMOX,
        groups.CARDS,
        groups.LAUNCH,
        groups.OWN_LIMITS,
        groups.LAUNCH_CLAIM,
    ),
    "gpu_run_info": (*_LOOKING, groups.RUN_INFO),
    "gpu_run": (*_LOOKING, groups.CLAIM_SECONDS, groups.ENDING, groups.RESTART, groups.RUN),
    "gpu_history_info": (groups.INTERNAL, groups.PROXMOX, groups.HISTORY),
}

OPTIONS: dict[str, Group] = {
    module: {name: option for group in own_groups for name, option in group.items()}
    for module, own_groups in _GROUPS.items()
}
SPECS: dict[str, dict[str, Any]] = {
    module: {name: option.argument_spec() for name, option in options.items()} for module, options in OPTIONS.items()
}
# Options of one name have the same kind and bounds in all modules. Their default is that of the first module.
ALL_OPTIONS: Group = {name: option for options in reversed(OPTIONS.values()) for name, option in options.items()}


def parse_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options in the form that the steps use. Refuse a value that breaks its grammar or its bounds."""
    return {**given, **{name: _parse(name, option, given.get(name)) for name, option in ALL_OPTIONS.items()}}


def _parse(name: str, option: Option, given: Any) -> Any:
    if option.narrows:
        inputs.refuse_empty_limit(given, name)
    value = option.kind.parse(given, name) if option.kind.parse else given
    if option.bounds and value is not None:
        least, most = option.bounds
        if not least <= value <= most:
            raise bad_input(f"{name} is {given}; it must be from {least} to {most}")
    return value
