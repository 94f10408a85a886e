# SPDX-License-Identifier: GPL-3.0-or-later
"""The items of `keep` and `only`, as people type them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .errors import bad_input
from .text import masked_command, shortened

MAX_ITEMS = 200
_KINDS = ("user", "unit", "container", "text")
# Any other word before `:/` or `::` begins a URL, or a title such as vLLM's.
_KIND = re.compile(rf"(?si)({'|'.join(_KINDS)}|optional|[a-z]+(?! ?:[:/])) ?:\s*(.*)")


class Selector(NamedTuple):
    """One item of `keep` or `only`."""

    kind: str
    value: str
    optional: bool = False  # it may match nothing

    def __str__(self) -> str:
        item = f"{self.kind}:{self.value}"
        return f"optional:{item}" if self.optional else item

    @property
    def container(self) -> int | None:
        """Return the id of the container that a selector of the kind `container` names, or None for the node."""
        return None if self.value == "node" else int(self.value)


# Stands for a `keep` that is given and empty, as from an unset shell variable. Like a typo, it matches nothing.
BLANK = Selector("blank", "")


def parse_selectors(value: Any, option: str) -> tuple[Selector, ...]:
    """Parse a list, or a text with commas or lines between its items. An item may have spaces."""
    if value is None:
        return ()
    items = _split(value, option) if isinstance(value, str) else value if isinstance(value, (list, tuple)) else [value]
    selectors = [selector for item in items for selector in _selectors_in(item, option)]
    if len(selectors) > MAX_ITEMS:
        raise bad_input(f"{option} has {len(selectors)} items; the limit is {MAX_ITEMS}")
    return tuple(dict.fromkeys(selectors)) or (BLANK,)


def _selectors_in(item: Any, option: str) -> list[Selector]:
    if isinstance(item, Mapping) and item.keys() == set(Selector._fields):  # a role has parsed it already
        return [_checked(Selector(str(item["kind"]), str(item["value"]), bool(item["optional"])), option)]
    return [_selector(text, option) for text in _texts(item) if text]


def _split(text: str, option: str) -> list[str]:
    lines = [line.split(",") for line in re.sub(r"(?s)^\s*\[(.*)\]\s*$", r"\1", text).splitlines()]
    # A piece of a command line matches more than the whole, which in `keep` does no harm.
    for pieces in lines:
        if option == "only" and any(map(_may_be_one_item, pieces, pieces[1:])):
            raise bad_input(
                f"only: {_shown(','.join(pieces))} could be one text with a comma, or several items",
                """write it as a list, as in {"gpu_reset_only": ["train.py --devices=0,1", "eval.py"]}""",
            )
    return [piece for pieces in lines for piece in pieces]


def _may_be_one_item(before: str, after: str) -> bool:
    """Tell whether the comma between these pieces could be part of an argument."""
    before = before.strip()
    after = after.strip()
    if not after or _KIND.fullmatch(after) or after[0] in "\"'":
        return False
    kind = _KIND.fullmatch(before)
    return bool(re.search(r"^-|[\s=]", kind[2] if kind else before)) or not re.search("[A-Za-z]", after)


def _texts(item: Any) -> Iterator[str]:
    if isinstance(item, Mapping):  # as YAML reads `- user: ann`
        yield from (f"{kind}:{next(_texts(value), '')}" for kind, value in item.items())
    elif item is not None:
        yield str(item).strip().strip("\"'")


def _selector(text: str, option: str) -> Selector:
    match = _KIND.fullmatch(text)
    kind, value = (match[1].lower(), match[2]) if match else ("text", text)
    if kind == "optional" and value and not value.lower().startswith("optional:"):
        return _selector(value, option)._replace(optional=True)
    return _checked(Selector(kind, value), option)


def _checked(selector: Selector, option: str) -> Selector:
    kind, value, _optional = selector
    shown = f"{option}: {_shown(f'{kind}:{value}')}"
    if not value:
        raise bad_input(f"{shown} names nothing")
    if kind not in _KINDS:
        advice = "write user:NAME, unit:NAME or container:VMID; for a text that has a colon, put text: before it"
        raise bad_input(f"{shown} is of no known kind", advice)
    if kind != "container":
        return selector
    if option != "keep":
        raise bad_input(f"{shown} cannot be: no other container's job is ever ended", "use it in gpu_reset_keep")
    if not re.fullmatch(r"(?i)node|[0-9]{3,9}", value):
        raise bad_input(f"{shown} is neither container:VMID nor container:node", "`pct list` shows the ids")
    return selector._replace(value=value.lower())


def _shown(text: str) -> str:
    return f"'{shortened(masked_command([text]), 60)}'"
