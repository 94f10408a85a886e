# SPDX-License-Identifier: GPL-3.0-or-later
"""Option values as people type them, turned into one form or refused by name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from .errors import bad_input
from .text import shortened

FIRST_VMID, LAST_VMID = 100, 999_999_999
MAX_LIST_ITEMS = 10_000
MAX_PATTERN_LENGTH = 1000
MAX_SECONDS = 7 * 24 * 3600
MAX_TOLERANCE_MIB = 256  # half of the smallest CUDA context, which must never pass for an idle floor
_LIMITS = {
    "grace": (0, MAX_SECONDS),
    "release_wait": (0, MAX_SECONDS),
    "ready_wait": (0, MAX_SECONDS),
    "wait": (0, MAX_SECONDS),
    "shm_min_age": (0, MAX_SECONDS),
    "timeout": (1, MAX_SECONDS),
    "nvml_timeout": (1, MAX_SECONDS),
    "api_timeout": (1, 3600),
    "tolerance_mib": (0, MAX_TOLERANCE_MIB),
    "expect_gpus": (0, 254),
}


def require_limits(options: Mapping[str, Any]) -> None:
    for name, (least, most) in _LIMITS.items():
        if options.get(name) is not None and not least <= options[name] <= most:
            raise bad_input(f"{name} is {options[name]:g}; it must be from {least} to {most}")


def words(value: Any, option: str) -> list[str]:
    """The items of a list, or of a text such as `a, b`, `a b`, `a;b` or `[a, b]`."""
    items = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
    found = [word for item in items for word in re.findall(r"""[^\s,;\[\]"']+""", str(item))]
    if len(found) > MAX_LIST_ITEMS:
        raise bad_input(f"{option} has {len(found)} items; the limit is {MAX_LIST_ITEMS}")
    return list(dict.fromkeys(found))


def parse_vmids(value: Any) -> list[int] | None:
    """The container ids in `value`, or None for `all`."""
    advice = "pass -e vmid=200, -e vmid=200,201 or -e vmid=all; `pct list` shows the ids"
    given = words(value, "vmid")
    if [word.lower() for word in given] == ["all"]:
        return None
    if not given:
        raise bad_input("vmid is empty", advice)
    for word in given:
        if not re.fullmatch(r"[0-9]{1,12}", word) or not FIRST_VMID <= int(word) <= LAST_VMID:
            raise bad_input(
                f"vmid '{shortened(word, 40)}' is not a container id (a number from {FIRST_VMID} to {LAST_VMID})",
                advice,
            )
    return list(dict.fromkeys(int(word) for word in given))


def parse_gpus(value: Any) -> tuple[str, ...]:
    given = words(value, "gpus")
    for word in given:
        if not re.fullmatch(r"[0-9]{1,3}|(?i:GPU-[0-9a-f-]{36})", word):
            raise bad_input(f"gpus: '{shortened(word, 60)}' is neither a GPU index nor a UUID", "nvidia-smi -L")
    return tuple(str(int(word)) if word.isdigit() else word.lower() for word in given)


def parse_moment(value: Any, option: str) -> float | None:
    """Seconds since the epoch, from that number or from an ISO 8601 time with a zone."""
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


def parse_pattern(value: str | None, option: str) -> re.Pattern[str] | None:
    if not value:
        return None
    if len(value) > MAX_PATTERN_LENGTH:
        raise bad_input(f"{option} is longer than {MAX_PATTERN_LENGTH} characters")
    try:
        return re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise bad_input(f"{option}: '{value}' is not a regular expression ({error})") from None


def parse_paths(value: list[str] | None) -> tuple[str, ...]:
    paths = [path.strip() for path in value or () if path.strip()]
    if len(paths) > MAX_LIST_ITEMS:
        raise bad_input(f"paths has {len(paths)} items; the limit is {MAX_LIST_ITEMS}")
    for path in paths:
        if not path.startswith("/") or "\0" in path:
            raise bad_input(f"paths: '{path}' is not an absolute path", "give the full path, as the container sees it")
    return tuple(paths)
