# SPDX-License-Identifier: GPL-3.0-or-later
"""Option values as people type them, turned into one form or refused by name."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from .advice import Advice, extra_vars
from .errors import bad_input
from .text import shortened

FIRST_VMID = 100
LAST_VMID = 999_999_999
MAX_LIST_ITEMS = 10_000
MAX_PATTERN_LENGTH = 1000
MAX_SECONDS = 7 * 24 * 3600
VMID_ADVICE: Advice = [
    "pass ",
    extra_vars(vmid=200),
    ", a list such as 200,201, a name, or all; `pct list` shows ids and names",
]
RUN_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_LONGEST_LINE = 100_000
_UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 24 * 3600}
_SPAN = rf"([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?) ?({'|'.join(_UNITS)})(?![a-z]) ?"
_CONTAINER_NAME = r"(?=.*[a-z])[a-z0-9]([a-z0-9.-]{0,253}[a-z0-9])?"


def refuse_empty_limit(value: Any, option: str) -> None:
    """Refuse an empty value for an option that narrows what is ended. It must not pass for one that is not given."""
    if value is not None and not words(value, option):
        raise bad_input(
            f"{option} is given and empty, as from an unset shell variable or a filter that found nothing",
            "give it a value; to do without that limit, leave it out or set it to null",
        )


def parse_duration(value: Any, option: str) -> float | None:
    return None if value is None else parse_seconds(value, option)


def parse_seconds(value: Any, option: str) -> float:
    """Return the seconds in a number, or in a text such as `10m` or `1h 30min`."""
    text = str(value).strip().lower()
    with contextlib.suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds
    if not re.fullmatch(f"(?:{_SPAN}){{1,4}}", text):
        raise bad_input(f"{option} is '{shortened(text, 40)}'; it must be a duration", "write it like 90, 90s or 10m")
    return sum(
        float(number) * factor
        for number, unit in re.findall(_SPAN, text)
        for spelling, factor in _UNITS.items()
        if re.fullmatch(spelling, unit)
    )


def words(value: Any, option: str) -> list[str]:
    """Return the items of a list, or of a text such as `a, b`, `a b`, `a;b` or `[a, b]`."""
    items = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
    found = [word for item in items for word in re.findall(r"""[^\s,;\[\]"']+""", str(item))]
    if len(found) > MAX_LIST_ITEMS:
        raise bad_input(f"{option} has {len(found)} items; the limit is {MAX_LIST_ITEMS}")
    return list(dict.fromkeys(found))


def parse_vmids(value: Any) -> list[int | str] | None:
    """Return the container ids and names in `value`, or None for `all`."""
    given = [word.lower() for word in words(value, "vmid")]
    if given == ["all"]:
        return None
    if not given:
        raise bad_input("vmid is empty", VMID_ADVICE)
    found: list[int | str] = []
    for word in given:
        if re.fullmatch(r"[0-9]{1,12}", word) and FIRST_VMID <= int(word) <= LAST_VMID:
            found.append(int(word))
        elif re.fullmatch(_CONTAINER_NAME, word) and word != "all" and not isinstance(value, (bool, float)):
            found.append(word)
        else:
            raise bad_input(
                f"vmid '{shortened(word, 40)}' is not a container id (a number from {FIRST_VMID} to {LAST_VMID}), "
                "nor a name",
                VMID_ADVICE,
            )
    return list(dict.fromkeys(found))


def parse_gpus(value: Any, option: str) -> tuple[str, ...]:
    """Return the indexes and UUIDs in `value`, with each range written out."""
    found: list[str] = []
    for word in words(value, option):
        span = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", word)
        if span and int(span[1]) <= int(span[2] or span[1]):
            found += map(str, range(int(span[1]), int(span[2] or span[1]) + 1))
        elif re.fullmatch(r"(?i)GPU-[0-9a-f-]{36}", word):
            found.append(word.lower())
        else:
            message = f"{option}: '{shortened(word, 60)}' is not a GPU index, a range such as 1-7, or a UUID"
            raise bad_input(message, "nvidia-smi -L")
    return tuple(dict.fromkeys(found))


def parse_moment(value: Any, option: str) -> float | None:
    """Return seconds since the epoch, from that number or from an ISO 8601 time with a zone."""
    if value is None or not str(value).strip():
        return None
    text = str(value).strip()
    advice = "use a form like 2026-01-31T14:00:00Z, or the output of `date +%s`"
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text):
        return float(text)
    # Before Python 3.11, fromisoformat knows neither Z nor +0100.
    spelled = re.sub(r" ?([+-]\d\d)(\d\d)$", r"\1:\2", re.sub(r"(?i) ?(Z|UTC)$", "+00:00", text))
    try:
        moment = datetime.fromisoformat(spelled)
    except ValueError:
        raise bad_input(f"{option}: '{shortened(text, 60)}' is not a time", advice) from None
    if moment.tzinfo is None:
        raise bad_input(f"{option}: '{text}' has no time zone, so it could mean several moments", advice)
    return moment.timestamp()


def parse_since(value: Any, option: str) -> float | None:
    """Return seconds since the epoch, from a time, a day in UTC as the history shows it, or a span before now."""
    text = str(value or "").strip().lower().removesuffix(" ago")
    if re.fullmatch(f"(?:{_SPAN})+", text):
        return time.time() - parse_seconds(text, option)
    return parse_moment(f"{text}T00:00Z" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else value, option)


def parse_pattern(value: str | None, option: str) -> re.Pattern[str] | None:
    if not value:
        return None
    if len(value) > MAX_PATTERN_LENGTH:
        raise bad_input(f"{option} is longer than {MAX_PATTERN_LENGTH} characters")
    try:
        return re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise bad_input(f"{option}: '{value}' is not a regular expression ({error})") from None


def parse_claim(value: str | None, option: str) -> str | None:
    name = (value or "").strip()
    if name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 _.:@/+-]{0,99}", name):
        raise bad_input(f"{option}: '{shortened(name, 40)}' is not a name of up to 100 letters, digits and _.:@/+-")
    return name or None


def parse_run_name(value: str | None, _option: str) -> str:
    """Return the name of a run. A refusal calls it gpu_run, as most users know it by that variable."""
    if value is not None and not re.fullmatch(RUN_NAME, value.strip()):
        message = f"gpu_run: '{shortened(value, 40)}' is not a name of up to 64 letters, digits and _.-"
        raise bad_input(message, "give the run a name such as train")
    return (value or "").strip()


def parse_line(value: str | None, option: str) -> str:
    text = (value or "").replace("\r\n", "\n").strip()
    if "\0" in text or len(text.encode(errors="replace")) > _LONGEST_LINE:
        raise bad_input(f"{option} has a null byte, or more than {_LONGEST_LINE} bytes")
    return text


def parse_environment(value: Mapping[str, Any] | None, option: str) -> dict[str, str]:
    found = {}
    for name, given in (value or {}).items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)):
            raise bad_input(f"{option}: a name must have only letters, digits and _")
        if name == "CUDA_VISIBLE_DEVICES":
            raise bad_input(
                f"{option}: the launch sets CUDA_VISIBLE_DEVICES itself", "choose cards with gpu_reset_gpus"
            )
        if not isinstance(given, (str, int, float)) or "\0" in str(given):
            raise bad_input(f"{option}: the value of {name} must be a text or a number")
        found[str(name)] = str(given).lower() if isinstance(given, bool) else str(given)
    return found


def parse_paths(value: list[str] | None, option: str) -> tuple[str, ...]:
    paths = [path.strip() for path in value or () if path.strip()]
    if len(paths) > MAX_LIST_ITEMS:
        raise bad_input(f"{option} has {len(paths)} items; the limit is {MAX_LIST_ITEMS}")
    for path in paths:
        if not path.startswith("/") or "\0" in path:
            raise bad_input(
                f"{option}: '{path}' is not an absolute path", "give the full path, as the container sees it"
            )
    return tuple(paths)
