# SPDX-License-Identifier: GPL-3.0-or-later
"""What a shell script will do once its job has ended, as far as its text shows. The text is never run or shown."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum

from .._model.programs import Program, is_interpreter, program_of
from . import shell

_LEAD_IN = re.compile(
    r"do|then|else|elif|if|while|until|[!{]|exec|nohup|setsid|env|time|timeout|nice|stdbuf|\w+=.*|-.*|[\d.]+[smhd]?"
)
_CONDITIONS = frozenset({"if", "case", "[", "[[", "test"})
_AROUND_A_RUN = frozenset({"cd", "export", "set", "source", ".", "tee", "sleep", "for", "true", ":", "done"})
_FOR_EVER = re.compile(r"sleep inf(inity)?|tail -[fF] .*|(/\S*/)?(ba)?sh( -[il]+)?")


class AfterJob(Enum):
    """What a script does once its job has ended."""

    UNKNOWN = "unknown"
    LOOP = "loop"  # the job's command is in a loop
    AGAIN = "again"  # a later line runs the same program
    STAYS = "stays"  # it runs the job once, and does not exit after it
    ONCE = "once"


def after_job(script: str, argv: Sequence[str]) -> AfterJob:
    """Tell what the shell that runs `script` does after its child `argv`."""
    statements = shell.statements(script)
    program = program_of(argv)
    matching = [index for index, statement in enumerate(statements) if _runs(statement.words, program)]
    if not matching:
        return AfterJob.UNKNOWN
    # Of several statements that run the program, the job's is the one that shares the most words with it.
    best = max(matching, key=lambda index: len(set(statements[index].words) & set(argv)))
    current = statements[best]
    later = statements[best + 1 :]
    if current.in_loop:
        return AfterJob.LOOP
    if current.in_function:
        return AfterJob.UNKNOWN
    if best != matching[-1]:
        return AfterJob.AGAIN
    unwatched = current.end == "&" and not any(statement.words[0] == "wait" for statement in later)
    stays = any(statement.in_loop or _FOR_EVER.fullmatch(" ".join(command_in(statement.words))) for statement in later)
    return AfterJob.STAYS if unwatched or stays else AfterJob.ONCE


def runs_several_programs(script: str) -> bool:
    """Tell whether a script has more than one command, besides those that only prepare, repeat or log a run."""
    commands = (command_in(statement.words) for statement in shell.statements(script))
    programs = [words for words in commands if words and words[0] not in _AROUND_A_RUN and words[1:2] != ["activate"]]
    return len(programs) > 1


def asks_its_user(script: str) -> bool:
    return any({"read", "select"}.intersection(statement.keywords) for statement in shell.statements(script))


def mentions(text: str, argv: Sequence[str]) -> bool:
    """Tell whether `text` names the script of `argv`, outside its comments."""
    script = program_of(argv).script
    return bool(script and re.search(rf"^[^#\n]*?(?<![\w.-]){re.escape(script)}(?![\w.-])", text, re.MULTILINE))


def always_runs(script: str, argv: Sequence[str]) -> bool:
    """Tell whether nothing in the script could keep it from running `argv`."""
    conditional = any(
        statement.end == "||" or _CONDITIONS.intersection(statement.keywords) for statement in shell.statements(script)
    )
    return mentions(script, argv) and not conditional


def command_in(words: list[str]) -> list[str]:
    """Return a statement's words from its program on, without keywords, assignments and wrappers such as nohup."""
    return next((words[index:] for index, word in enumerate(words) if not _LEAD_IN.fullmatch(word)), [])


def _runs(words: list[str], program: Program) -> bool:
    """Tell whether the statement with these words runs the program."""
    command = command_in(words)
    if command and command[0].startswith("$") and not is_interpreter(command[0]):
        command = ["python", *command[1:]]  # as in `$PYTHON train.py`
    written = program_of(command)
    return bool(program.script) and written.script == program.script and written.subcommand in ("", program.subcommand)
