# SPDX-License-Identifier: GPL-3.0-or-later
"""Laying text out for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence


def labelled(label: str, lines: Sequence[str]) -> Iterator[str]:
    """Yield the lines that are not empty, indented, with the label in front of the first."""
    for position, line in enumerate(filter(None, lines)):
        yield f"  {'' if position else label:<8}  {line}"


def aligned(cells: Sequence[Sequence[str]], sides: str) -> list[str]:
    """Return the rows of cells as a table. `sides` has a `<` or a `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths)).rstrip() for row in cells
    ]
