# SPDX-License-Identifier: GPL-3.0-or-later
"""The gpu_reset_* variables: declared once in the roles' argument specs, and checked here before anything runs."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.common import validation
from ansible.module_utils.common.yaml import yaml_load

from ..module_utils._core import inputs
from ..module_utils._core.errors import bad_input
from ..module_utils._options import ENVIRONMENT, SPECS
from ..module_utils._proxmox.credentials import parse_credentials

PREFIX = "gpu_reset_"
_ROLES = Path(__file__).resolve().parents[2] / "roles"
_MODULE_PREFIXES = {"torchinductor_cache_purge": "purge_", "gpu_memory_assert": "verify_"}
_TYPO_LIKENESS = 0.9

Settings = dict[str, Any]  # by name, without the prefix
Lookup = Callable[[str], Any]  # a host's variable with its templates filled in, or None


def _read_declarations() -> dict[str, dict[str, Any]]:
    specs = [yaml_load(path.read_text()) for path in sorted(_ROLES.glob("*/meta/argument_specs.yml"))]
    options = (option for spec in specs for option in spec["argument_specs"]["main"].get("options", {}).items())
    return {name.removeprefix(PREFIX): option for name, option in options if name.startswith(PREFIX)}


DECLARED = _read_declarations()  # at import, so that Ansible's forks inherit it


def refuse_misspelt(variables: Mapping[str, Any]) -> None:
    """A misspelt limit would silently leave its default in force."""
    known = [PREFIX + name for name in DECLARED]
    for name in variables:
        if name in known or not name.lower().replace("_", "").startswith(("gpur", "gupr", "pgur")):
            continue
        if isinstance(variables[name], Mapping) and "changed" in variables[name]:  # a registered result
            continue
        ours = name.lower().startswith(PREFIX)
        close = difflib.get_close_matches(name.lower(), known, 1, 0.75 if ours else _TYPO_LIKENESS)
        if ours or close:
            advice = (
                f"did you mean {close[0]}?" if close else "`ansible-doc -t role cleanslate.gpu.gpu_reset` lists them"
            )
            raise bad_input(f"{name} is not a variable of this collection", advice)


def resolve(lookup: Lookup, defaults: Mapping[str, Any]) -> Settings:
    """All settings but the credentials. `defaults` are the playbook's."""
    settings = {}
    for name, option in DECLARED.items():
        if name not in ENVIRONMENT:
            value = _typed(name, option, lookup(PREFIX + name))
            settings[name] = defaults.get(name, option.get("default")) if value is None else value
    for module in SPECS:
        inputs.require_limits(options_for(module, settings))
    inputs.parse_gpus(settings["gpus"])
    inputs.parse_moment(settings["spare_newer_than"], PREFIX + "spare_newer_than")
    inputs.parse_pattern(settings["end_pattern"], PREFIX + "end_pattern")
    inputs.parse_paths(settings["purge_paths"])
    for name, least in (("canary", 0), ("batch", 1), ("max_fail_percent", 0), ("confirm", 0)):
        if settings[name] is not None and settings[name] < least:
            raise bad_input(f"{PREFIX}{name} is {settings[name]}; it must be at least {least}")
    return settings


def credentials(lookup: Lookup) -> Settings:
    """From variables, else from the controller's environment. Blanks keep the node's own environment out."""
    found: Settings = {}
    for name, variable in ENVIRONMENT.items():
        option = DECLARED[name]
        values = (_typed(name, option, value) for value in (lookup(PREFIX + name), os.environ.get(variable)))
        found[name] = next((value for value in values if value is not None), option.get("default", ""))
    if found["api_token_secret"] or found["api_password"]:
        # The inventory plugin shares the other variables, but calls this one PROXMOX_URL.
        found["api_host"] = found["api_host"] or os.environ.get("PROXMOX_URL", "")
    parse_credentials(found)
    return found


def options_for(module: str, settings: Settings) -> dict[str, Any]:
    """gpu_reset_NAME is the modules' option NAME; gpu_reset_purge_NAME and gpu_reset_verify_NAME are one module's."""
    prefix = _MODULE_PREFIXES.get(module, "")
    values = {option: settings.get(prefix + option, settings.get(option)) for option in SPECS[module]}
    return {option: value for option, value in values.items() if value is not None}


def variable_reader(variables: Mapping[str, Any], template: Callable[[Any], Any]) -> Lookup:
    def lookup(name: str) -> Any:
        try:
            return template(variables[name]) if name in variables else None
        except AnsibleError as error:
            secret = name.removeprefix(PREFIX) in ENVIRONMENT
            raise bad_input(f"{name} cannot be evaluated" + ("" if secret else f": {error}")) from None

    return lookup


def _typed(name: str, option: Mapping[str, Any], value: Any) -> Any:
    """An AWX survey sends every answer as text, and an unanswered question as an empty one."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    kind, choices = option.get("type", "str"), option.get("choices")
    try:
        typed = _converted(name, kind, value)
    except (TypeError, ValueError):
        expected = {"bool": "true or false", "int": "a whole number", "float": "a number"}.get(kind, f"a {kind}")
        shown = "" if name in ("api_password", "api_token_secret", "api_otp") else f" is '{value}'; it"
        raise bad_input(f"{PREFIX}{name}{shown} must be {expected}") from None
    if not choices:
        return typed
    items = [item.strip().lower().replace("-", "_") for item in (typed if kind == "list" else [typed])]
    wrong = [item for item in items if item not in choices]
    if wrong:
        raise bad_input(f"{PREFIX}{name} is '{wrong[0]}'; it must be one of {', '.join(choices)}")
    return items if kind == "list" else items[0]


def _converted(name: str, kind: str, value: Any) -> Any:
    if kind == "list":
        if name in ("purge_paths", "match_names"):  # a path may have spaces, and a pattern brackets
            return [str(item).strip() for item in validation.check_type_list(value)]
        return inputs.words(value, PREFIX + name)
    if kind == "raw":
        return [str(item) for item in value] if isinstance(value, list) else str(value)
    if isinstance(value, (list, Mapping)) or (isinstance(value, bool) and kind in ("int", "float")):
        raise TypeError(kind)
    if kind in ("str", "path"):
        return str(value)
    text = str(value).strip()
    return {"bool": validation.check_type_bool, "int": int, "float": float}[kind](text.removesuffix("%"))
