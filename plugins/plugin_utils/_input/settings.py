# SPDX-License-Identifier: GPL-3.0-or-later
"""The values of the gpu_reset_* and gpu_launch_* variables, as people type them. `roles.py` declares them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils.common import validation

from ...module_utils._model import inputs
from ...module_utils._model.errors import bad_input
from ...module_utils._model.selectors import BLANK, parse_selectors
from ...module_utils._proxmox.credentials import parse_credentials
from ...module_utils._request.option import BOOL, DICT, DURATION, INT, PATHS, SELECTORS, TEXTS, WORDS, OptionKind
from ...module_utils._request.options import OWN_LIMITS
from ...module_utils._request.specs import SPECS, parse_options
from .roles import DECLARED, MAPPING, PERCENT, PREFIX, SHARE, variable_of

# The credentials, each with the variable of the environment that stands in for it.
ENVIRONMENT = {name: option.environment for name, option in DECLARED.items() if option.environment}
_MAY_HAVE_SECRETS = (*(name for name, option in DECLARED.items() if option.no_log), "notify", "notify_users")
_MODULE_PREFIXES = {
    "torchinductor_cache_purge": "purge_",
    "gpu_memory_assert": "verify_",
    "pct_gpu_launch": "launch_",
    "gpu_run_info": "launch_",
    "gpu_run": "launch_",
    "gpu_history_info": "history_",
}
_OF_ANOTHER_NAME = {"name": "run", "state": "run_state"}
_EXPECTED = {
    BOOL: "true or false",
    INT: "a whole number",
    PERCENT: "a number",
    SHARE: "a number of nodes, or a share such as 25%",
    MAPPING: "a dict",
    DURATION: "a duration",
}

_NEVER_BLANK = ("launch_user", "run", "run_state")  # without them, a run would be root's, or all would be meant

Settings = dict[str, Any]  # by name, without the prefix
Lookup = Callable[[str], Any]  # a value by name, or None


def setting_of(module: str, option: str) -> str:
    """Return the setting that gives a module its option.

    gpu_reset_NAME is the option NAME of all modules. A setting with a prefix, such as purge_NAME, is one module's own.
    """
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
    # A launch gives its run these limits only if the user has set them.
    settings.update(
        {f"launch_{name}": settings[name] if _first(name, given(name)) is not None else None for name in OWN_LIMITS}
    )
    for module in SPECS:
        parse_options(options_for(module, settings))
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
    if DECLARED[name].narrows:
        inputs.refuse_empty_limit(value, variable_of(name))
    if name in _NEVER_BLANK and value is not None and not str(value).strip():
        raise bad_input(f"{variable_of(name)} is given and empty, as from an unset shell variable", "give it a value")
    typed = _first(name, value, defaults.get(name), DECLARED[name].default)
    if name == "keep" and value is not None:  # an empty one is a slip that the node must know of
        return typed or []
    return typed


def credentials(given: Lookup, environment: Mapping[str, str]) -> Settings:
    """Return the API's settings. One that is not given is blank, which keeps the node's own environment out."""
    found: Settings = {}
    for name, variable in ENVIRONMENT.items():
        value = _first(name, given(name), environment.get(variable), DECLARED[name].default)
        found[name] = "" if value is None else value
    if found["api_token_secret"] or found["api_password"]:
        # The inventory plugin shares the other variables, but calls this one PROXMOX_URL.
        found["api_host"] = found["api_host"] or environment.get("PROXMOX_URL", "")
    parse_options(found)
    parse_credentials(found)
    return found


def _first(name: str, *values: Any) -> Any:
    """Return the first value that is not blank, in the setting's type. An AWX survey sends every answer as text."""
    given = next((value for value in values if value is not None and str(value).strip()), None)
    return None if given is None else _typed(name, given)


def _typed(name: str, value: Any) -> Any:
    option = DECLARED[name]
    try:
        typed = _converted(name, option.kind, value)
    except (TypeError, ValueError):
        expected = _EXPECTED.get(option.kind, f"a {option.kind.ansible_type}")
        shown = "" if name in _MAY_HAVE_SECRETS else f" is '{value}'; it"
        raise bad_input(f"{variable_of(name)}{shown} must be {expected}") from None
    if not option.choices:
        return typed
    if isinstance(typed, list):
        return [_choice(name, word) for word in typed]
    return _choice(name, typed)


def _choice(name: str, typed: str) -> str:
    choices = DECLARED[name].choices
    choice = typed.strip().lower().replace("-", "_")
    if choice not in choices:
        raise bad_input(f"{variable_of(name)} is '{choice}'; it must be one of {', '.join(choices)}")
    return choice


def _converted(name: str, kind: OptionKind, value: Any) -> Any:
    """Return the value as plain data of its kind. Raise TypeError or ValueError if it is of another."""
    if kind == WORDS:
        return inputs.words(value, variable_of(name))
    if kind in (TEXTS, PATHS):
        return [str(item).strip() for item in validation.check_type_list(value)]
    if kind == SELECTORS:
        return [selector._asdict() for selector in parse_selectors(value, name) if selector != BLANK]
    if kind in (DICT, MAPPING):
        return json.loads(json.dumps(validation.check_type_dict(value), default=str))
    if kind in (BOOL, INT, DURATION, SHARE, PERCENT):
        return _scalar(name, kind, _text(value).strip())
    if kind.ansible_type == "raw":
        return [str(item) for item in value] if isinstance(value, list) else str(value)
    return _text(value)


def _text(value: Any) -> str:
    if isinstance(value, (list, Mapping)):
        raise TypeError("a single value is needed")
    return str(value)


def _scalar(name: str, kind: OptionKind, text: str) -> Any:
    if kind == DURATION:
        return inputs.parse_seconds(text, variable_of(name))
    if kind == SHARE and (share := re.fullmatch(r"(100|[1-9][0-9]?) ?%", text)):
        return f"{share[1]}%"
    if kind == PERCENT and math.isfinite(number := float(text.removesuffix("%"))):
        return number
    return validation.check_type_bool(text) if kind == BOOL else int(text)
