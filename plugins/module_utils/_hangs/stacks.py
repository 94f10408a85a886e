# SPDX-License-Identifier: GPL-3.0-or-later
"""Python stacks: read from py-spy's untrusted output, and grouped so that the odd rank stands out."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._model.processes import Process
from .._model.row_types import StackRow
from .._model.text import shortened

_MOST_THREADS = 256
_MOST_FRAMES = 100
_MOST_GROUPS = 64
_LONGEST_NAME = 300
_STANDARD = re.compile(r"^<|/lib(?:64)?/python[\d.]+t?/(?!(?:site|dist)-packages/)")
_LIBRARY = re.compile(r"/(?:site-packages|dist-packages|torch)/")
_WRAPPERS = re.compile(r"(?:.*\.)?_*(?:wrap|decorat|inner|call|fn$)\w*")


class Frame(NamedTuple):
    """One line of a Python stack."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Stack(NamedTuple):
    """One Python thread."""

    name: str
    address: int  # of its pthread, which lies at the top of its stack
    main: bool
    frames: tuple[Frame, ...]  # innermost first

    @property
    def files(self) -> tuple[str, str]:
        """Return the outermost and the innermost file of the stack. Prefer files outside the standard library."""
        files = [frame.file for frame in self.frames]
        files = [file for file in files if not _STANDARD.search(file)] or files or ["?"]
        files = [file for file in files if not file.endswith("/threading.py")] or files
        return files[-1], files[0]


def parse(output: str) -> tuple[Stack, ...] | None:
    """Return the stacks in py-spy's output, or None if that is not what py-spy writes."""
    try:
        threads = _both_ends(json.loads(output[output.find("[") :]), _MOST_THREADS)
        return tuple(_parse_thread(thread, is_last=thread is threads[-1]) for thread in threads)
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        return None


def _parse_thread(thread: Any, *, is_last: bool) -> Stack:
    name = thread["thread_name"]
    is_main = name == "MainThread" or (is_last and not name)  # py-spy lists the main thread last
    frames = tuple(_parse_frame(frame) for frame in _both_ends(thread["frames"], _MOST_FRAMES))
    return Stack(_text(name), int(thread["thread_id"]), is_main, frames)


def _parse_frame(frame: Any) -> Frame:
    function = _text(frame["name"]).rpartition("<locals>.")[2]
    return Frame(_text(frame["filename"]), int(frame["line"]), function)


def _text(value: object) -> str:
    return shortened(str(value or ""), _LONGEST_NAME)


def _both_ends(items: list[Any], most: int) -> list[Any]:
    """Return at most that many items, leaving out the middle of a longer list."""
    return items if len(items) <= most else [*items[: most // 2], *items[-most // 2 :]]


def _is_users(frame: Frame) -> bool:
    return frame.file == "<string>" or not (_STANDARD.search(frame.file) or _LIBRARY.search(frame.file))


def where(frames: Sequence[Frame]) -> str:
    """Return the user's own innermost frame, and what it has called: `train.py:88 in step -> all_reduce`."""
    if not frames:
        return ""
    depth = next((depth for depth, frame in enumerate(frames) if _is_users(frame) and frame.file != "<string>"), 0)
    place = str(frames[depth]._replace(file=posixpath.basename(frames[depth].file)))
    called = next((frame for frame in reversed(frames[:depth]) if not _WRAPPERS.fullmatch(frame.function)), None)
    return f"{place} -> {called.function}" if called else place


def grouped(processes: Sequence[Process], stacks: Mapping[int, Sequence[Stack]]) -> list[StackRow]:
    """Return one row for each set of equal stacks. Main threads come first, in the order of `processes`."""
    groups: dict[tuple[bool, tuple[Frame, ...]], list[tuple[Process, Stack]]] = {}
    for process in processes:
        for stack in stacks.get(process.pid, ()):
            if stack.frames:
                groups.setdefault((stack.main, stack.frames), []).append((process, stack))
    rows = [_row(members) for members in groups.values()]
    return sorted(rows, key=lambda row: not row["main"])[:_MOST_GROUPS]


def _row(members: Sequence[tuple[Process, Stack]]) -> StackRow:
    """Return the row of the threads that have one and the same stack."""
    _process, stack = members[0]
    processes = [process for process, _stack in members]
    return {
        "thread": "main" if stack.main else stack.name,
        "main": stack.main,
        "ranks": sorted({process.rank.number for process in processes if process.rank}),
        "pids": sorted({process.inner_pids[0] if process.inner_pids else process.pid for process in processes}),
        "holder": any(process.mapped and (process.cuda_thread or not process.forked) for process in processes),
        "own_code": any(map(_is_users, stack.frames)),
        "where": where(stack.frames),
        "frames": [str(frame) for frame in stack.frames],
    }
