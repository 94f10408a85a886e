# SPDX-License-Identifier: GPL-3.0-or-later
"""What a shell script will do once its job has ended, as far as its text shows. The text is never run or shown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from .programs import Program, is_interpreter, program_of

_QUOTED_OR_COMMENT = re.compile(r"""\$\{[^}\n]*\}|"(?:\\.|[^"\\])*"|'[^']*'|(?<!\S)#[^\n]*|\\\n|\d?>&|&>""", re.DOTALL)
_SEPARATOR = re.compile(r"(&&|\|\||[;&|\n()`])")
_LOOPS = ("while", "until", "for", "select")
_LEAD_IN = re.compile(
    r"do|then|else|elif|if|while|until|[!{]|exec|nohup|setsid|env|time|timeout|nice|stdbuf|\w+=.*|-.*|[\d.]+[smhd]?"
)
_FOR_EVER = re.compile(r"sleep inf(inity)?|tail -[fF] .*|(/\S*/)?(ba)?sh( -[il]+)?")


class Sequel(Enum):
    UNKNOWN = "unknown"
    LOOP = "loop"  # the job's command is in a loop
    AGAIN = "again"  # a later line runs the same program
    STAYS = "stays"  # it runs the job once, and does not exit after it
    ONCE = "once"


class _Statement(NamedTuple):
    words: list[str]
    in_loop: bool
    in_function: bool
    in_background: bool


def sequel(script: str, argv: Sequence[str]) -> Sequel:
    """For the shell that runs `script`, and has `argv` as its child."""
    statements, program = list(_statements(script)), program_of(argv)
    runs = [at for at, statement in enumerate(statements) if _runs(statement.words, program)]
    if not runs:
        return Sequel.UNKNOWN
    at = max(runs, key=lambda at: len(set(statements[at].words) & set(argv)))
    current, later = statements[at], statements[at + 1 :]
    if current.in_loop:
        return Sequel.LOOP
    if current.in_function:
        return Sequel.UNKNOWN
    if at != runs[-1]:
        return Sequel.AGAIN
    unwatched = current.in_background and not any(each.words[0] == "wait" for each in later)
    stays = any(each.in_loop or _FOR_EVER.fullmatch(" ".join(_command(each.words))) for each in later)
    return Sequel.STAYS if unwatched or stays else Sequel.ONCE


def mentions(text: str, argv: Sequence[str]) -> bool:
    """Whether a line that is no comment names the script of `argv`."""
    script = program_of(argv).script
    return bool(script and re.search(rf"^[^#\n]*?(?<![\w.-]){re.escape(script)}(?![\w.-])", text, re.MULTILINE))


def always_runs(script: str, argv: Sequence[str]) -> bool:
    """Whether nothing in the script could keep it from running `argv`."""
    words = {word for statement in _statements(script) for word in statement.words[:1]}
    return mentions(script, argv) and not words & {"if", "case", "[", "[[", "test"} and "||" not in script


def _statements(script: str) -> Iterator[_Statement]:
    def plain(match: re.Match[str]) -> str:
        return re.sub(r"""[\s"';&|()`{}]""", "", match[0]) if match[0][0] in "\"'$" else " "

    pieces = [*_SEPARATOR.split(_QUOTED_OR_COMMENT.sub(plain, script)), ""]
    loops = braces = 0
    for text, separator in zip(pieces[::2], pieces[1::2]):
        words = text.split()
        lead = words[: len(words) - len(_command(words)) + 1]
        loops += sum(word in _LOOPS for word in lead) - (words[:1] == ["done"])
        braces += words.count("{") - words.count("}")
        if words:
            yield _Statement(words, loops > 0, braces > 0, separator == "&")


def _command(words: list[str]) -> list[str]:
    return next((words[at:] for at, word in enumerate(words) if not _LEAD_IN.fullmatch(word)), [])


def _runs(words: list[str], program: Program) -> bool:
    command = _command(words)
    if command and command[0].startswith("$") and not is_interpreter(command[0]):
        command = ["python", *command[1:]]  # as in `$PYTHON train.py`
    written = program_of(command)
    return bool(program.script) and written.script == program.script and written.subcommand in ("", program.subcommand)
