# SPDX-License-Identifier: GPL-3.0-or-later
"""Advice that works as it is printed: a node names a playbook, and here that becomes a whole command."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._input import survey
from .._planning.rows import Row

_PLAYBOOK = r"(?<![\w/.-])(reset_training_node|reset_fleet|prelaunch|relaunch|gpu_status|gpu_history|watchdog)\.yml"
_COMMAND = re.compile(rf"(?:(?<=with )|(?<=run )|^){_PLAYBOOK}(?: -e vmid=(\w+))?")
_THE_WAY = ("gpu_reset_via", "gpu_reset_node")
_TOP = Path(__file__).resolve().parents[3]
_TEMPLATES = {
    "reset_training_node": "GPU reset",
    "reset_fleet": "GPU fleet reset",
    "prelaunch": "GPU pre-launch",
    "gpu_status": "GPU status",
    "watchdog": "GPU watchdog",
}


class Adviser:
    """Fits advice to the way in which this run was started."""

    def __init__(self, variables: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
        self._under_awx = bool(survey.job_of(variables))
        self._has_one_host = len(variables["groups"]["all"]) == 1
        words = ["ansible-playbook"]
        for source in variables.get("ansible_inventory_sources") or ():
            words += ["-i", source]
        if arguments.get("remote_user"):
            words += ["-u", arguments["remote_user"]]
        if arguments.get("become"):
            words.append("--become")
        for typed in arguments.get("extra_vars") or ():
            # A file may have the credentials. What was typed beside it is not repeated, but for the way.
            way = [f"{name}={value}" for name, value in re.findall(r"(?<!\S)(\w+)=(\S+)", typed) if name in _THE_WAY]
            words += [word for each in ([typed] if typed.startswith("@") else way) for word in ("-e", each)]
        self._start = words

    def __call__(self, text: str, row: Row | None = None, owners: Sequence[str] = ()) -> str:
        if self._under_awx:
            return _for_awx(text)

        def command(match: re.Match[str]) -> str:
            own = str(row["vmid"]) if row and row["vmid"] else ""
            vmid = match[2] or own
            # Another node may have the same id, and only these hosts have the container's own settings.
            limit = (
                ["--limit", ",".join(dict.fromkeys(owners))]
                if owners and vmid == own and not self._has_one_host
                else []
            )
            return shlex.join([*self._start, *limit, _spelled(match[1]), *(["-e", f"vmid={vmid}"] if vmid else [])])

        pieces = re.split(r"(ansible-playbook -i \S+ -u root \w+\.yml|\w+\.yml shows)", text)
        pieces[::2] = [_COMMAND.sub(command, piece) for piece in pieces[::2]]
        pieces[1::2] = [re.sub(_PLAYBOOK, lambda name: shlex.quote(_spelled(name[1])), piece) for piece in pieces[1::2]]
        return "".join(pieces)


def _spelled(playbook: str) -> str:
    if not (_TOP / "collections").is_dir():  # only a clone has that folder
        return f"cleanslate.gpu.{playbook}"
    path = _TOP / f"{playbook}.yml"
    return min(os.path.relpath(path), str(path), key=len)


def _for_awx(text: str) -> str:
    """Rewrite it for somebody who has no command line."""
    text = re.sub(
        r"(?:on the controller: )?`?pip install ([\w-]+)`?(?: \(with pipx[^)]*\))?",
        r"add \1 to the execution environment",
        text,
    )
    text = re.sub(r"ansible-playbook -i \S+ -u root ", "", text)
    text = re.sub(r"-i ([\w.-]+),", r"\1 in the inventory", text)
    text = re.sub(r"-e '(\{.*?\})'", r"the variables \1", text)
    text = re.sub(r"-e (\w+)=([\w:,]+)", r"(variable `\1: \2`)", text)
    text = re.sub(r"(with|add) \((variable `[^`]*`)\)", r"\1 the \2", text)
    text = text.replace("--limit", "the job's limit").replace("with -vvv", "with verbosity 3")
    return re.sub(
        _PLAYBOOK, lambda name: f'the template "{_TEMPLATES[name[1]]}"' if name[1] in _TEMPLATES else name[0], text
    )
