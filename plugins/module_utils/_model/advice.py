# SPDX-License-Identifier: GPL-3.0-or-later
"""What to try next, as data. Only the controller knows how its reader runs playbooks, so it spells the commands."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict, Union


class Playbook(TypedDict):
    """A playbook to run, with these variables, and with the reader's own inventory unless a host is named."""

    kind: Literal["playbook"]
    name: str
    variables: dict[str, str]
    host: str


class Variables(TypedDict):
    """Variables to add to the reader's own command."""

    kind: Literal["variables"]
    values: dict[str, str]


class Term(TypedDict):
    """Something that a terminal and AWX call differently, or that only the controller knows."""

    kind: Literal["package", "upgrade", "host", "limit", "verbosity", "vmid"]
    value: str


Part = Union[str, Playbook, Variables, Term]
Advice = Union[str, Sequence[Part]]

# From inside, a container knows none of these. The controller puts the real names in their place.
THIS_HOST = "THIS_HOST"
ITS_NODE = "NODE"
ITS_VMID: Term = {"kind": "vmid", "value": ""}


def parts_of(advice: Advice) -> list[Part]:
    """Return the advice as a list, in which no part is empty."""
    return [part for part in ([advice] if isinstance(advice, str) else advice) if part]


def playbook(name: str, *, host: str = "", **values: object) -> Playbook:
    """Name a playbook to run. A variable whose value is None is left out."""
    given = {variable: str(value) for variable, value in values.items() if value is not None}
    return {"kind": "playbook", "name": name, "variables": given, "host": host}


def extra_vars(**values: object) -> Variables:
    return {"kind": "variables", "values": {variable: str(value) for variable, value in values.items()}}


def install(package: str, *, upgrade: bool = False) -> Term:
    """Advise installing a Python package on the controller."""
    return {"kind": "upgrade" if upgrade else "package", "value": package}


def on_host(name: str) -> Term:
    """Advise putting this host in the inventory."""
    return {"kind": "host", "value": name}


def limit_to(hosts: str = "") -> Term:
    """Advise limiting the play to these inventory hosts, or to some of the reader's choice."""
    return {"kind": "limit", "value": hosts}


VERBOSITY: Term = {"kind": "verbosity", "value": ""}


def bare_command(wanted: Playbook) -> list[str]:
    start = ["ansible-playbook", "-i", f"{wanted['host']},", "-u", "root"] if wanted["host"] else []
    return [*start, wanted["name"]]


class Terminal(NamedTuple):
    """How a reader at a terminal runs playbooks. The defaults suit a module that is used in the reader's own play."""

    command: Callable[[Playbook], list[str]] = bare_command  # gives the words before the variables
    vmid: str = "VMID"

    def spell(self, advice: Advice) -> str:
        return "".join(map(self._spell_part, parts_of(advice)))

    def _spell_part(self, part: Part) -> str:
        if isinstance(part, str):
            return part
        if part["kind"] == "playbook":
            return shlex.join([*self.command(part), *flags(part["variables"])])
        if part["kind"] == "variables":
            return shlex.join(flags(part["values"]))
        value = part["value"]
        return {
            "package": f"on the controller: pip install {value} (with pipx: pipx inject ansible-core {value})",
            "upgrade": f"on the controller: pip install --upgrade {value}",
            "host": f"-i {value},",
            "limit": f"--limit {value}".strip(),
            "verbosity": "-vvv",
            "vmid": self.vmid,
        }[part["kind"]]


def flags(values: Mapping[str, str]) -> list[str]:
    """Return the -e options for these variables. Ansible cuts NAME=VALUE at a space, so such a value goes as JSON."""
    words = []
    for name, value in values.items():
        words += ["-e", f"{name}={value}" if re.fullmatch(r"[\w.,:/@+-]+", value) else json.dumps({name: value})]
    return words
