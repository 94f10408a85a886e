# SPDX-License-Identifier: GPL-3.0-or-later
"""Naming a run after its script, and telling whether a launch means a run that is there already."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence

from .._jobs import shell
from .._jobs.scripts import command_in
from .._model.programs import program_of
from .record import Recipe, Run

_SCRIPT = re.compile(r"(?:\S*/)?([\w.-]+)\.(py|ipynb|sh|bash|jl|R)")
_NO_WORK = ("cd", "tee", "wait", "sleep", "echo", "source", ".", "export", "done", "fi", "mv", "kill", "head", "tail")
_LONGEST_NAME = 56  # which leaves room for a number


def name_in(command: str) -> str:
    """Return the name of the line's script, such as `train`. The foreground outranks what runs beside it."""
    statements = [statement for statement in shell.statements(command) if statement.words[0] not in _NO_WORK]
    statements.sort(key=lambda statement: statement.end == "&")
    commands = [statement.words for statement in statements]
    scripts = [found for words in commands for word in words if (found := _SCRIPT.fullmatch(word))]
    names = [found[1] for found in sorted(scripts, key=lambda found: found[2] != "py")]
    names += [program_of(command_in(words)).script for words in commands]
    cleaned = (re.sub(r"[^A-Za-z0-9_.-]", "", name).lstrip("_.-")[:_LONGEST_NAME] for name in names)
    return next(filter(None, cleaned), "run")


def free_name(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([name], numbered) if candidate not in taken)


def same_run(recipe: Recipe, cards: Collection[str], runs: Sequence[Run]) -> Run | None:
    """Return the run that has this command, user, folder and variables, and one of these `cards` if any are named."""
    alike = (run for run in runs if run.recipe.does_the_same_as(recipe))
    return next((run for run in alike if not cards or set(cards) & set(run.given_cards)), None)
