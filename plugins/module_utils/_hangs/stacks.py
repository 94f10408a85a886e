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

_MOST_THREADS, _MOST_FRAMES, _MOST_GROUPS, _LONGEST_NAME = 256, 100, 64, 300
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
        """The outermost and the innermost outside the standard library, if it has any."""
        files = [frame.file for frame in self.frames]
        files = [file for file in files if not _STANDARD.search(file)] or files or ["?"]
        files = [file for file in files if not file.endswith("/threading.py")] or files
        return files[-1], files[0]


def parse(output: str) -> tuple[Stack, ...] | None:
    def text(value: object) -> str:
        return shortened(str(value or ""), _LONGEST_NAME)

    try:
        threads = _ends(json.loads(output[output.find("[") :]), _MOST_THREADS)  # the main thread comes last
        return tuple(
            Stack(
                text(thread["thread_name"]),
                int(thread["thread_id"]),
                thread["thread_name"] == "MainThread" or (thread is threads[-1] and not thread["thread_name"]),
                tuple(
                    Frame(text(frame["filename"]), int(frame["line"]), text(frame["name"]).rpartition("<locals>.")[2])
                    for frame in _ends(thread["frames"], _MOST_FRAMES)
                ),
            )
            for thread in threads
        )
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        return None


def _ends(items: list[Any], most: int) -> list[Any]:
    return items if len(items) <= most else [*items[: most // 2], *items[-most // 2 :]]


def _is_users(frame: Frame) -> bool:
    return frame.file == "<string>" or not (_STANDARD.search(frame.file) or _LIBRARY.search(frame.file))


def where(frames: Sequence[Frame]) -> str:
    """The user's own innermost frame, and what it has called: `train.py:88 in step -> all_reduce`."""
    own = [at for at, frame in enumerate(frames) if _is_users(frame) and frame.file != "<string>"]
    at = next(iter(own), 0)
    place = str(frames[at]._replace(file=posixpath.basename(frames[at].file))) if frames else ""
    called = next((frame for frame in reversed(frames[:at]) if not _WRAPPERS.fullmatch(frame.function)), None)
    return f"{place} -> {called.function}" if called else place


def grouped(processes: Sequence[Process], stacks: Mapping[int, Sequence[Stack]]) -> list[StackRow]:
    """Equal stacks of different processes are one entry. The main threads of `processes` come first, in order."""
    groups: dict[tuple[bool, tuple[Frame, ...]], list[tuple[Process, Stack]]] = {}
    for process in processes:
        for stack in (each for each in stacks.get(process.pid, ()) if each.frames):
            groups.setdefault((stack.main, stack.frames), []).append((process, stack))
    return [
        {
            "thread": "main" if main else members[0][1].name,
            "main": main,
            "ranks": sorted({process.rank.number for process, _ in members if process.rank}),
            "pids": sorted({(process.inner_pids or (process.pid,))[0] for process, _ in members}),
            "holder": any(process.mapped and (process.cuda_thread or not process.forked) for process, _ in members),
            "own_code": any(map(_is_users, frames)),
            "where": where(frames),
            "frames": [str(frame) for frame in frames],
        }
        for (main, frames), members in sorted(groups.items(), key=lambda group: not group[0][0])[:_MOST_GROUPS]
    ]
