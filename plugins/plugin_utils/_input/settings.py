# SPDX-License-Identifier: GPL-3.0-or-later
"""The gpu_reset_* and gpu_launch_* variables: what they are, and their values as people type them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ansible.module_utils.common import validation
from ansible.module_utils.common.yaml import yaml_load

from ...module_utils._model import inputs
from ...module_utils._model.errors import bad_input
from ...module_utils._model.selectors import BLANK, parse_selectors
from ...module_utils._proxmox.credentials import parse_credentials
from ...module_utils._request.specs import SPECS

PREFIX = "gpu_reset_"
PREFIXES = (PREFIX, "gpu_launch_", "gpu_run")
# The credentials, each with the variable of the environment that stands in for it.
ENVIRONMENT = {name: each["fallback"][1][0] for name, each in SPECS["pct_gpu_reset"].items() if "fallback" in each}
SECRETS = ("api_password", "api_token_secret", "api_otp")
MAY_HAVE_SECRETS = (*SECRETS, "launch_env", "launch_command", "notify", "notify_users")
_ROLES = Path(__file__).resolve().parents[3] / "roles"
_MODULE_PREFIXES = {
    "torchinductor_cache_purge": "purge_",
    "gpu_memory_assert": "verify_",
    "pct_gpu_launch": "launch_",
    "gpu_run_info": "launch_",
    "gpu_run": "launch_",
    "gpu_history_info": "history_",
}
_OF_ANOTHER_NAME = {"name": "run", "state": "run_state"}
# A launch gives its run these limits only if the user has set them.
OWN_LIMITS = ("idle_after", "hung_after", "grace")

_NEVER_BLANK = ("launch_user", "run", "run_state")  # without them, a run would be root's, or all would be meant

Settings = dict[str, Any]  # by name, without the prefix
Lookup = Callable[[str], Any]  # a value by name, or None


def _of_all_roles(file: str, part: Callable[[Any], Any]) -> dict[str, Any]:
    parts = (part(yaml_load(path.read_text())) for path in sorted(_ROLES.glob(f"*/{file}")))
    return {setting_named(name): each[name] for each in parts for name in each if name.startswith(PREFIXES)}


def setting_named(variable: str) -> str:
    return variable.removeprefix(PREFIX if variable.startswith(PREFIX) else "gpu_")


def variable_of(setting: str) -> str:
    return ("gpu_" if setting.startswith(("launch_", "run")) else PREFIX) + setting


# At import, so that Ansible's forks inherit them.
DECLARED = _of_all_roles("meta/argument_specs.yml", lambda spec: spec["argument_specs"]["main"]["options"])
ROLE_DEFAULTS = _of_all_roles("defaults/main.yml", dict)


def setting_of(module: str, option: str) -> str:
    """gpu_reset_NAME is the modules' option NAME; gpu_reset_purge_NAME and gpu_reset_verify_NAME are one module's."""
    own = _MODULE_PREFIXES.get(module, "") + option
    if own in DECLARED or (module == "pct_gpu_launch" and option in OWN_LIMITS):
        return own
    return _OF_ANOTHER_NAME.get(option, option)


def options_for(module: str, settings: Settings) -> dict[str, Any]:
    values = {option: settings.get(setting_of(module, option)) for option in SPECS[module]}
    return {option: value for option, value in values.items() if value is not None}


def resolve(given: Lookup, defaults: Mapping[str, Any]) -> Settings:
    """Return all settings but the credentials. `defaults` are the playbook's."""
    settings = {name: _setting(name, given(name), defaults) for name in DECLARED if name not in ENVIRONMENT}
    settings.update(
        {f"launch_{name}": settings[name] if _first(name, given(name)) is not None else None for name in OWN_LIMITS}
    )
    for module in SPECS:
        inputs.parse_options(options_for(module, settings))
    for name, least in (("canary", 0), ("batch", 1), ("max_fail_percent", 0), ("confirm", 0)):
        if settings[name] is not None and float(str(settings[name]).removesuffix("%")) < least:
            raise bad_input(f"{PREFIX}{name} is {settings[name]}; it must be at least {least}")
    return settings


def typed_setting(name: str, given: Lookup) -> Any:
    """Return one setting that has no default."""
    return _first(name, given(name))


def _setting(name: str, value: Any, defaults: Mapping[str, Any]) -> Any:
    if name == "run" and isinstance(value, Mapping):  # a result that the user has registered under that name
        return None
    if name in inputs.LIMITS and value is not None and not inputs.words(value, variable_of(name)):
        raise inputs.empty_limit(variable_of(name))
    if name in _NEVER_BLANK and value is not None and not str(value).strip():
        raise bad_input(f"{variable_of(name)} is given and empty, as from an unset shell variable", "give it a value")
    typed = _first(name, value, defaults.get(name), DECLARED[name].get("default"))
    if name == "keep" and value is not None:  # an empty one is a slip that the node must know of
        return typed or []
    return typed


def credentials(given: Lookup, environment: Mapping[str, str]) -> Settings:
    """Blanks keep the node's own environment out."""
    found: Settings = {}
    for name, variable in ENVIRONMENT.items():
        value = _first(name, given(name), environment.get(variable), DECLARED[name].get("default"))
        found[name] = "" if value is None else value
    if found["api_token_secret"] or found["api_password"]:
        # The inventory plugin shares the other variables, but calls this one PROXMOX_URL.
        found["api_host"] = found["api_host"] or environment.get("PROXMOX_URL", "")
    inputs.parse_options(found)
    parse_credentials(found)
    return found


def _first(name: str, *values: Any) -> Any:
    """Return the first that is not blank, in its type. An AWX survey sends every answer as text."""
    value = next((each for each in values if each is not None and str(each).strip()), None)
    return None if value is None else _typed(name, DECLARED[name], value)


def _typed(name: str, option: Mapping[str, Any], value: Any) -> Any:
    kind = _kind(name, option)
    # Ansible does not allow choices for a role's variable whose default is null.
    choices = SPECS["gpu_run"]["state"]["choices"] if name == "run_state" else option.get("choices")
    try:
        typed = _converted(name, kind, value)
    except (TypeError, ValueError):
        expected = {
            "bool": "true or false",
            "int": "a whole number",
            "percent": "a number",
            "share": "a number of nodes, or a share such as 25%",
        }.get(kind, f"a {kind}")
        shown = "" if name in MAY_HAVE_SECRETS else f" is '{value}'; it"
        raise bad_input(f"{variable_of(name)}{shown} must be {expected}") from None
    if not choices:
        return typed
    items = [item.strip().lower().replace("-", "_") for item in (typed if kind == "list" else [typed])]
    wrong = [item for item in items if item not in choices]
    if wrong:
        raise bad_input(f"{variable_of(name)} is '{wrong[0]}'; it must be one of {', '.join(choices)}")
    return items if kind == "list" else items[0]


def _kind(name: str, option: Mapping[str, Any]) -> str:
    if name.removeprefix("purge_").removeprefix("verify_").removeprefix("launch_") in inputs.DURATIONS:
        return "duration"
    if name in ("launch_env", "notify_users"):
        return "dict"
    return {"canary": "share", "batch": "share", "max_fail_percent": "percent"}.get(name) or str(option["type"])


def _converted(name: str, kind: str, value: Any) -> Any:
    if kind == "list":
        if name in ("purge_paths", "match_names"):  # a path may have spaces, and a pattern brackets
            return [str(item).strip() for item in validation.check_type_list(value)]
        return inputs.words(value, PREFIX + name)
    if name in ("keep", "only"):
        return [selector._asdict() for selector in parse_selectors(value, name) if selector != BLANK]
    if kind == "dict":
        return json.loads(json.dumps(validation.check_type_dict(value), default=str))
    if kind == "raw":
        return [str(item) for item in value] if isinstance(value, list) else str(value)
    if isinstance(value, (list, Mapping)):
        raise TypeError(kind)
    return str(value) if kind in ("str", "path") else _scalar(name, kind, str(value).strip())


def _scalar(name: str, kind: str, text: str) -> Any:
    if kind == "duration":
        return inputs.parse_seconds(text, variable_of(name))
    if kind == "share" and (share := re.fullmatch(r"(100|[1-9][0-9]?) ?%", text)):
        return f"{share[1]}%"
    if kind == "percent" and math.isfinite(number := float(text.removesuffix("%"))):
        return number
    return validation.check_type_bool(text) if kind == "bool" else int(text)
