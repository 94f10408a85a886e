# SPDX-License-Identifier: GPL-3.0-or-later
"""What can be said about one option. `options.py` declares the options with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ansible.module_utils.common.parameters import env_fallback

from .._model import inputs
from .._model.selectors import parse_selectors


class OptionKind(NamedTuple):
    """A kind of value: its type for Ansible, and the function that parses it if its text has a grammar."""

    name: str
    ansible_type: str
    parse: Callable[[Any, str], Any] | None = None


BOOL = OptionKind("bool", "bool")
INT = OptionKind("int", "int")
TEXT = OptionKind("text", "str")
DICT = OptionKind("dict", "dict")
RAW = OptionKind("raw", "raw")
WORDS = OptionKind("words", "list")
TEXTS = OptionKind("texts", "list")  # an item may have spaces or brackets
PATHS = OptionKind("paths", "list", inputs.parse_paths)
DURATION = OptionKind("duration", "raw", inputs.parse_duration)
MOMENT = OptionKind("moment", "raw", inputs.parse_moment)
MOMENT_OR_SPAN = OptionKind("moment or span", "raw", inputs.parse_since)
CARD_NAMES = OptionKind("cards", "raw", inputs.parse_gpus)
SELECTORS = OptionKind("selectors", "raw", parse_selectors)
PATTERN = OptionKind("pattern", "str", inputs.parse_pattern)
CLAIM_NAME = OptionKind("claim", "str", inputs.parse_claim)
RUN_NAME = OptionKind("run", "str", inputs.parse_run_name)
LINE = OptionKind("line", "str", inputs.parse_line)
VARIABLES = OptionKind("variables", "dict", inputs.parse_environment)


class Option(NamedTuple):
    """One option of a module, or one variable of a role."""

    kind: OptionKind
    description: str
    default: Any = None
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None  # the least and the greatest value
    narrows: bool = False  # it limits what is ended, so an empty value must not pass for a missing one
    required: bool = False
    no_log: bool | None = None  # False tells Ansible that a name which looks secret is not
    environment: str = ""  # the variable of the environment that stands in for it
    added: str = ""  # the release that added it, if that came after its module
    suboptions: Mapping[str, Option] | None = None
    in_playbooks: str = ""  # a sentence about the playbooks that give its variable another default

    def argument_spec(self) -> dict[str, Any]:
        """Return the option in the form that AnsibleModule checks."""
        inner_specs = {name: inner.argument_spec() for name, inner in (self.suboptions or {}).items()}
        spec = {
            "type": self.kind.ansible_type,
            "elements": "str" if self.kind.ansible_type == "list" else None,
            "choices": list(self.choices) or None,
            "default": self.default,
            "required": self.required or None,
            "no_log": self.no_log,
            "fallback": (env_fallback, [self.environment]) if self.environment else None,
            "options": inner_specs or None,
        }
        return {key: value for key, value in spec.items() if value is not None}


Group = Mapping[str, Option]
