# SPDX-License-Identifier: GPL-3.0-or-later
"""Making a container's text safe to show and to store."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

T = TypeVar("T")
MASK = "********"
MAX_COMMAND_LENGTH = 2000
TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_SHORTEST_SECRET = 8
_SHORTEST_MIXED_SECRET = 6
_SHORTEST_NAMED_SECRET = 4

# Whole words only, in any case or in camelCase: --tokenizer, --max-tokens and --monkey are no secrets.
_WORD_START = r"(?-i:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_WORD_END = r"(?-i:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_TELLING_WORD = (
    rf"(?:token|secret|passw(?:or)?d|passphrase|{_WORD_START}(?:pass|pwd|key|auth)|(?:api|access|private|secret)key"
    rf"|credentials?|authorization|cookie){_WORD_END}[\w.-]{{0,32}}"
)
_ORDINARY_VARIABLES = re.compile(r"_|USER|LOGNAME|LANG|LC_\w+|TERM|STY|CUDA_VISIBLE_DEVICES|_?CONDA_\w+|container")
_SCHEME = r"(?:(?:bearer|basic|token|digest|negotiate|api-?key|key) +)?"
_VALUE = rf"""{_SCHEME}(?:(?P<escape>\\+)["'].*?(?:(?<!\\)(?P=escape)["']|$)|"(?:\\.|[^"\\])*"?|'[^']*'?|[^\s"']+)"""
_OPTION = rf"--?[\w.-]{{0,64}}?{_TELLING_WORD}"
_SECRETS = (
    rf"""(?i)({_TELLING_WORD}\\*["']? {{0,8}}[=:] {{0,8}}){_VALUE}""",
    rf"(?i)((?<!\S){_OPTION} +)(?!--){_VALUE}",
    r"(?i)(\b(?:bearer|wandb login) +)(?!-)[^\s\"']+",
    r"((?<!\S)(?:-u|--user)[ =][^\s:]{1,64}:)(?![0-9]+(?!\S))\S+",
    r"(://[^/\s:@]{0,256}:)[^\s/]{1,512}(?=@)",
    r"(://)[^/\s:@]{20,512}(?=@)",  # a token in place of the user
    r"(?i)([?&](?:[\w-]{0,32}signature|sig|hmac)=)[^\s&\"']+",  # a signed URL is a key to its file
    r"(://(?:hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot))[^\s\"']+",
    r"()\b(?:hf_[A-Za-z0-9]{16,}|sk-[\w-]{16,}|gh[pousr]_\w{16,}|github_pat_\w{16,}|glpat-[\w-]{16,}"
    r"|xox[abp]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w.-]{8,})",
)


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, so that no terminal acts on them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_tree(value: T) -> T:
    """Return plain data with each text in it made printable."""
    return cast(T, _printable_tree(value))


def _printable_tree(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {_printable_tree(key): _printable_tree(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_printable_tree(item) for item in value]
    return value


def masked_command(argv: Sequence[str], secrets: Sequence[str] = ()) -> str:
    """Return the command line, with `secrets` and values that look like secrets masked."""
    words = []
    for previous, word in zip(("", *argv), argv):
        # A secret with spaces is one argument; once joined, only its first word could be told.
        assignment = re.match(rf"(?i)(?:{_OPTION}|\w{{0,64}}?{_TELLING_WORD})=", word)
        if assignment and (word.startswith("-") or previous != "-c"):
            words.append(assignment.group() + MASK)
        elif header := re.match(rf"(?i)[\w-]{{0,64}}?{_TELLING_WORD}: ", word):
            words.append(header.group() + MASK)
        elif re.fullmatch(f"(?i){_OPTION}", previous) and not word.startswith("--"):
            words.append(MASK)
        else:
            words.append(word)
    return masked(" ".join(words), secrets)


def is_secret(name: str) -> bool:
    return bool(re.search(f"(?i){_TELLING_WORD}", name))


def possible_secrets(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the values that could be secrets, whatever their names. A switch, a rate or a short word is none."""

    def could_be_one(name: str, value: str) -> bool:
        if is_secret(name):
            return len(value) >= _SHORTEST_NAMED_SECRET and value.lower() not in ("true", "false")
        if re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", value):
            return False
        return len(value) >= (_SHORTEST_SECRET if value.isalpha() or value.isdigit() else _SHORTEST_MIXED_SECRET)

    # A log is masked line by line, and a key file has many.
    lines = ((name, line.strip()) for name, value in variables.items() for line in value.splitlines())
    return tuple(line for name, line in lines if could_be_one(name, line))


def inherited_secrets(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the possible secrets in a process's whole environment. Paths and a login's own variables are none."""
    return possible_secrets(
        {
            name: value
            for name, value in variables.items()
            if is_secret(name) or not (value.startswith("/") or _ORDINARY_VARIABLES.fullmatch(name))
        }
    )


def masked(text: str, secrets: Sequence[str] = ()) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    text = text[: 2 * MAX_COMMAND_LENGTH]
    for pattern in _SECRETS:
        text = re.sub(pattern, rf"\g<1>{MASK}", text)
    return shortened(text, MAX_COMMAND_LENGTH)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def listing(items: Iterable[object], most: int = 6) -> str:
    """Join the items, as in `a, b, c and 4 more`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def ranges(numbers: Iterable[int]) -> str:
    """Join the rising numbers, as in `0-4,6,7`."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and number == spans[-1][-1] + 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span)) for span in spans)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def timestamp(epoch: float) -> str:
    return time.strftime(TIME_FORMAT, time.gmtime(epoch))


def spoken(seconds: float) -> str:
    """Spell the duration as `40 s`, `41 min`, `3 h 12 min` or `2 d 5 h`, rounded down."""
    minutes = int(seconds // 60)
    if minutes < 60:
        return f"{minutes} min" if minutes >= 2 else f"{int(seconds)} s"
    hours = minutes // 60
    return f"{hours} h {minutes % 60} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"
