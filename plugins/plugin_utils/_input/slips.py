# SPDX-License-Identifier: GPL-3.0-or-later
"""Variables that were meant for us and would not arrive. Each would silently leave a default in force."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from difflib import SequenceMatcher
from typing import Any

from ansible.parsing.quoting import is_quoted
from ansible.parsing.splitter import split_args

from ...module_utils._model.errors import bad_input
from ...module_utils._model.text import listing
from .roles import DECLARED, PREFIX, variable_of
from .settings import Settings

_LIKENESS = 0.8
_LAUNCH_LIKENESS = 0.65
_VARIABLES = frozenset(map(variable_of, DECLARED))
_LAUNCH = sorted(name for name in _VARIABLES if name.startswith("gpu_launch_"))
_LAUNCH_SYNONYMS = {
    "cmd": "command",
    "cwd": "chdir",
    "dir": "chdir",
    "environment": "env",
    "timeout": "wait",
    "username": "user",
}
_RUN_SYNONYMS = {"gpulaunchname": "gpu_run", "gpurunstatus": "gpu_run_state"}
_TEXTS = frozenset(map(variable_of, ("only", "keep", "end_pattern", "boot_command", "launch_command", "launch_env")))
_HARDLY_ANYBODY_ELSES = ("live_jobs", "keep", "only", "spare_newer_than", "need_gpus", "match_tags", "match_names")
_STEM = PREFIX.replace("_", "")


def refuse_misspelt(variables: Mapping[str, Any]) -> None:
    for name in variables:
        if name.lower().startswith(("gp", "gu", "pg")) and name not in _VARIABLES:
            # None of ours is a mapping, as a registered result is.
            meant = "" if isinstance(variables[name], Mapping) else _meant(name, variables[name])
            if meant:
                raise bad_input(f"{name} is not a variable of this collection", f"did you mean {meant}?")


def _meant(name: str, value: Any) -> str:
    """Return the variable of ours that `name` resembles, or nothing.

    Only the part after the prefix is compared, because all names look alike with it.
    """
    letters = re.sub("[-_]", "", name.lower())
    if meant := _run_variable_like(letters):
        return meant
    if letters.startswith("gpulaunch"):
        return _launch_variable_like(letters.removeprefix("gpulaunch"))
    known = {setting.replace("_", ""): variable_of(setting) for setting in DECLARED} | {"vmid": "vmid"}
    if not letters.startswith(_STEM):
        heads = ((letters.removesuffix(tail), right) for tail, right in known.items() if letters.endswith(tail))
        return next((right for head, right in heads if _likeness(head, _STEM) >= _LIKENESS), "")
    rest = letters.removeprefix(_STEM)
    words = set(re.split("[-_]", name.lower())[2:])
    for setting, option in DECLARED.items():
        parts = set(setting.split("_"))
        if words == parts or (words and words < parts and str(value) in option.choices):
            return variable_of(setting)
    closest = max(known, key=lambda tail: _likeness(rest, tail))
    return known[closest] if _likeness(rest, closest) >= _LIKENESS else ""


def _run_variable_like(letters: str) -> str:
    if letters.startswith("gpurun") and _likeness(letters.removeprefix("gpurun"), "state") >= _LIKENESS:
        return "gpu_run_state"
    return _RUN_SYNONYMS.get(letters, "")


def _launch_variable_like(tail: str) -> str:
    tail = _LAUNCH_SYNONYMS.get(tail, tail)
    closest = max(_LAUNCH, key=lambda variable: _likeness(tail, variable.rpartition("_")[2]))
    return closest if _likeness(tail, closest.rpartition("_")[2]) >= _LAUNCH_LIKENESS else ""


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()


def refuse_cut_value(typed: Iterable[str]) -> None:
    """Refuse a value of ours that Ansible has cut at a space. `typed` are the arguments of -e."""
    for argument in typed:
        if argument.startswith(("@", "{", "[")):  # a file, JSON or YAML is not cut
            continue
        pieces = split_args(argument)
        for piece, following in zip(pieces, pieces[1:]):
            name = piece.partition("=")[0]
            if _is_ours(name) and _may_continue(piece, following):
                shown = "" if re.search("notify|launch|pass|secret|token|otp", argument) else f", before '{following}'"
                raise bad_input(
                    f"Ansible cuts the value of -e {name} at a space{shown}",
                    "write lists without spaces, as in -e vmid=200,201; a text with spaces as JSON, "
                    f"""as in -e '{{"{name if name in _TEXTS else "gpu_reset_only"}": "train.py lr=0.1"}}'; """
                    "and a variable of your own in an -e of its own",
                )


def _is_ours(name: str) -> bool:
    return name in ("vmid", "gpu_run", "gpu_run_state") or name.startswith((PREFIX, "gpu_launch_"))


def _may_continue(piece: str, following: str) -> bool:
    """Tell whether `following` could be more of the value in `piece`, rather than another variable."""
    other = re.match(r"([A-Za-z_][\w-]*)=", following)
    if other is None:
        return True
    name, _equals, value = piece.partition("=")
    return name in _TEXTS and not is_quoted(value) and not (_is_ours(other[1]) or other[1].startswith("ansible_"))


def unprefixed(passed: Iterable[str], visible: Iterable[str], is_set: Callable[[str], bool]) -> dict[str, str]:
    """Return the variables that are ours but for the prefix, each with the setting that it resembles.

    `passed` were given to this very playbook or role.
    Of those that are only `visible` in the play, many are the user's own.
    """
    names = [*passed, *(name for name in visible if name in _HARDLY_ANYBODY_ELSES)]
    bare = {name: re.sub("^(gpu|reset)_", "", name.lower().replace("-", "_")) for name in names}
    return {
        name: setting
        for name, setting in bare.items()
        if setting in DECLARED and setting != "run" and not is_set(setting)
    }


def cautious(settings: Settings, found: Mapping[str, str]) -> tuple[Settings, str]:
    """Return settings under which only leftovers are ended, and a warning about the unprefixed variables.

    Such a variable may be the user's own, so the playbook goes on. But it may also be a limit that was meant for us.
    """
    limits = {"live_jobs": "wait" if settings["live_jobs"] == "wait" else "fail", "restart": "never"}
    if any(setting.startswith("purge") for setting in found.values()):
        limits["purge"] = "never"
    meant = listing(map(variable_of, found.values()))
    warning = f"{listing(found)} is not a variable of this collection; did you mean {meant}?"
    return {**settings, **limits}, f"{warning} Until that is set, no live job is ended and nothing is restarted"


def refuse_what_cannot_be_together(settings: Settings, playbook: str) -> None:
    if playbook != "relaunch.yml":
        raise bad_input(
            "gpu_launch_together works only with relaunch.yml", "use that playbook, or import it into yours"
        )
    if settings["launch_same"]:
        raise bad_input("gpu_launch_together excludes gpu_launch_same", "give gpu_launch_command")
