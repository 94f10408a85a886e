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
from .cards import MOST_IDLE_MIB
from .errors import Refusal, bad_input
from .selectors import parse_selectors
from .text import shortened

FIRST_VMID, LAST_VMID = 100, 999_999_999
MAX_LIST_ITEMS = 10_000
MAX_PATTERN_LENGTH = 1000
MAX_SECONDS = 7 * 24 * 3600
VMID_ADVICE: Advice = [
    "pass ",
    extra_vars(vmid=200),
    ", a list such as 200,201, a name, or all; `pct list` shows ids and names",
]
RUN_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_MOST_GPUS = 254
_LONGEST_LINE = 100_000
# Each narrows what is ended, so one that is empty must not pass for one that is not given.
LIMITS = ("only", "gpus", "match_tags", "match_names", "spare_newer_than", "need_gpus", "live_jobs", "restart")
DURATIONS = {
    **dict.fromkeys(("grace", "hung_grace", "release_wait", "ready_wait", "wait", "shm_min_age"), (0, MAX_SECONDS)),
    **dict.fromkeys(("timeout", "nvml_timeout", "hung_after", "idle_after", "claim_seconds"), (1, MAX_SECONDS)),
    "api_timeout": (1, 3600),
}
_RANGES = {
    **DURATIONS,
    "tolerance_mib": (0, MOST_IDLE_MIB),
    "expect_gpus": (0, _MOST_GPUS),
    "need_gpus": (1, _MOST_GPUS),
    "limit": (1, 1000),
    "retries": (0, 1000),
}
_UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 24 * 3600}
_SPAN = rf"([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?) ?({'|'.join(_UNITS)})(?![a-z]) ?"
_CONTAINER_NAME = r"(?=.*[a-z])[a-z0-9]([a-z0-9.-]{0,253}[a-z0-9])?"


def parse_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options whose text has a grammar or a limit, in the form that the steps use. The others stay."""
    for name in LIMITS:
        if options.get(name) is not None and not words(options[name], name):
            raise empty_limit(name)
    parsed = {
        **options,
        **{name: parse_seconds(options[name], name) for name in DURATIONS if options.get(name) is not None},
        "gpus": parse_gpus(options.get("gpus")),
        **{name: parse_selectors(options.get(name), name) for name in ("keep", "only")},
        "spare_newer_than": parse_moment(options.get("spare_newer_than"), "spare_newer_than"),
        "since": parse_since(options.get("since")),
        "end_pattern": parse_pattern(options.get("end_pattern"), "end_pattern"),
        "paths": parse_paths(options.get("paths")),
        "claim": parse_claim(options.get("claim")),
        "name": parse_run_name(options.get("name")),
        "env": parse_environment(options.get("env")),
        **{name: parse_line(options.get(name), name) for name in ("command", "chdir", "log")},
    }
    for name, (least, most) in _RANGES.items():
        if parsed.get(name) is not None and not least <= parsed[name] <= most:
            raise bad_input(f"{name} is {options[name]}; it must be from {least} to {most}")
    return parsed


def empty_limit(name: str) -> Refusal:
    return bad_input(
        f"{name} is given and empty, as from an unset shell variable or a filter that found nothing",
        "give it a value; to do without that limit, leave it out or set it to null",
    )


def parse_seconds(value: Any, option: str) -> float:
    """From a number of seconds, or a text such as `10m` or `1h 30min`."""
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
    """The items of a list, or of a text such as `a, b`, `a b`, `a;b` or `[a, b]`."""
    items = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
    found = [word for item in items for word in re.findall(r"""[^\s,;\[\]"']+""", str(item))]
    if len(found) > MAX_LIST_ITEMS:
        raise bad_input(f"{option} has {len(found)} items; the limit is {MAX_LIST_ITEMS}")
    return list(dict.fromkeys(found))


def parse_vmids(value: Any) -> list[int | str] | None:
    """The container ids and names in `value`, or None for `all`."""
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


def parse_gpus(value: Any) -> tuple[str, ...]:
    found: list[str] = []
    for word in words(value, "gpus"):
        span = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", word)
        if span and int(span[1]) <= int(span[2] or span[1]):
            found += map(str, range(int(span[1]), int(span[2] or span[1]) + 1))
        elif re.fullmatch(r"(?i)GPU-[0-9a-f-]{36}", word):
            found.append(word.lower())
        else:
            message = f"gpus: '{shortened(word, 60)}' is not a GPU index, a range such as 1-7, or a UUID"
            raise bad_input(message, "nvidia-smi -L")
    return tuple(dict.fromkeys(found))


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


def parse_since(value: Any) -> float | None:
    """Return seconds since the epoch, from a time, a day in UTC as the history shows it, or a span before now."""
    text = str(value or "").strip().lower().removesuffix(" ago")
    if re.fullmatch(f"(?:{_SPAN})+", text):
        return time.time() - parse_seconds(text, "since")
    return parse_moment(f"{text}T00:00Z" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else value, "since")


def parse_pattern(value: str | None, option: str) -> re.Pattern[str] | None:
    if not value:
        return None
    if len(value) > MAX_PATTERN_LENGTH:
        raise bad_input(f"{option} is longer than {MAX_PATTERN_LENGTH} characters")
    try:
        return re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise bad_input(f"{option}: '{value}' is not a regular expression ({error})") from None


def parse_claim(value: str | None) -> str | None:
    name = (value or "").strip()
    if name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 _.:@/+-]{0,99}", name):
        raise bad_input(f"claim: '{shortened(name, 40)}' is not a name of up to 100 letters, digits and _.:@/+-")
    return name or None


def parse_run_name(value: str | None) -> str:
    if value is not None and not re.fullmatch(RUN_NAME, value.strip()):
        message = f"gpu_run: '{shortened(value, 40)}' is not a name of up to 64 letters, digits and _.-"
        raise bad_input(message, "give the run a name such as train")
    return (value or "").strip()


def parse_line(value: str | None, option: str) -> str:
    text = (value or "").replace("\r\n", "\n").strip()
    if "\0" in text or len(text.encode(errors="replace")) > _LONGEST_LINE:
        raise bad_input(f"{option} has a null byte, or more than {_LONGEST_LINE} bytes")
    return text


def parse_environment(value: Mapping[str, Any] | None) -> dict[str, str]:
    found = {}
    for name, given in (value or {}).items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)):
            raise bad_input("env: a name must have only letters, digits and _")
        if name == "CUDA_VISIBLE_DEVICES":
            raise bad_input("env: the launch sets CUDA_VISIBLE_DEVICES itself", "choose cards with gpu_reset_gpus")
        if not isinstance(given, (str, int, float)) or "\0" in str(given):
            raise bad_input(f"env: the value of {name} must be a text or a number")
        found[str(name)] = str(given).lower() if isinstance(given, bool) else str(given)
    return found


def parse_paths(value: list[str] | None) -> tuple[str, ...]:
    paths = [path.strip() for path in value or () if path.strip()]
    if len(paths) > MAX_LIST_ITEMS:
        raise bad_input(f"paths has {len(paths)} items; the limit is {MAX_LIST_ITEMS}")
    for path in paths:
        if not path.startswith("/") or "\0" in path:
            raise bad_input(f"paths: '{path}' is not an absolute path", "give the full path, as the container sees it")
    return tuple(paths)
