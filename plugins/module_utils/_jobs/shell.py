# SPDX-License-Identifier: GPL-3.0-or-later
"""A shell script's text as its simple commands. Here-documents, quotes and comments are data, and never keywords."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_QUOTED = r"""\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_TOKEN = re.compile(
    rf"""(?P<skipped>[^\S\n]+|\\\n|\#[^\n]*|\d?[<>]&-?|&>|<<<)
    |<<-?[ \t]*(?P<here>(?:{_QUOTED}|[^\s;&|()<>'"\\])+)
    |(?P<word>(?:{_QUOTED}|\$\{{[^}}\n]*\}}|\$?\(\([^\n]*?\)\)|[^\s;&|()`<'"\\])+)
    |(?P<end>&&|\|\||[;&|\n()`])""",
    re.DOTALL | re.VERBOSE,
)
_LOOPS = ("while", "until", "for", "select")
_BEFORE_A_KEYWORD = ("do", "then", "else", "elif", "if", "while", "until", "!", "{", "time")


class Statement(NamedTuple):
    """One simple command."""

    words: list[str]  # without their quotes
    keywords: list[str]  # the words that the shell reads as its own: unquoted, and where a command can begin
    end: str  # what follows it, such as `&` or `||`
    in_loop: bool = False
    in_function: bool = False


def statements(script: str) -> list[Statement]:
    parsed: list[Statement] = []
    loops: list[int] = []  # for each open loop, the position of its first statement
    braces = 0
    for words, end in _commands(script):
        if not words:
            continue
        keywords = _keywords(words)
        # Only the `done` of a loop proves that it is a loop.
        if "done" in keywords and loops:
            start = loops.pop()
            if not loops:
                parsed[start:] = [statement._replace(in_loop=True) for statement in parsed[start:]]
        loops += [len(parsed) for word in keywords if word in _LOOPS]
        braces += words.count("{") - words.count("}")
        parsed.append(Statement([_unquoted(word) for word in words], keywords, end, in_function=braces > 0))
    return parsed


def operators(script: str) -> set[str]:
    """Return all the operators that end a command in the script, even the `&` or `|` after a closing bracket."""
    return {end for _words, end in _commands(script)}


def _commands(script: str) -> Iterator[tuple[list[str], str]]:
    """Yield the words of each command as they are written, and the operator that ends that command.

    An operator that follows a bracket comes with no words.
    """
    words: list[str] = []
    delimiters: list[str] = []
    text = script.replace("\r\n", "\n") + "\n"
    position = 0
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token["here"]:
            delimiters.append(_unquoted(token["here"]))
        elif token["word"]:
            words.append(token["word"])
        elif token["end"]:
            yield words, token["end"]
            words = []
        while delimiters and token["end"] == "\n":
            last_line = re.compile(rf"^\t*{re.escape(delimiters.pop(0))}$", re.MULTILINE).search(text, position)
            position = last_line.end() if last_line else len(text)


def _keywords(words: list[str]) -> list[str]:
    """Return the words of a command that stand where the shell looks for a keyword."""
    first = next((index for index, word in enumerate(words) if word not in _BEFORE_A_KEYWORD), len(words))
    return words[: first + 1]


def _unquoted(word: str) -> str:
    return re.sub(r"""["'\\]""", "", word)
