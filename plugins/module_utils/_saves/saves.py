# SPDX-License-Identifier: GPL-3.0-or-later
"""Telling a checkpoint from a log, among the files that a job has open for writing."""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple

_LOG_NAME = re.compile(
    r"(?i).*\.(log(\.\d+)?|out|err|jsonl|ndjson|wandb|journal|lock|pid|db|sqlite3?)(-wal|-shm|-journal)?|.*tfevents.*"
)
_CHECKPOINT_NAME = re.compile(
    r"(?i).*(checkpoint|ckpt).*|.*\.(pt|pth|bin|safetensors|distcp|npy|npz|pkl|h5|keras|onnx|gguf|msgpack)(\..*)?"
)
_SCRATCH = re.compile(r"/dev/(?!shm/)|/dev/shm/(torch_|nccl-|cuda\.|sem\.)|/proc/|/sys/")
_MOST_CUT_CHARACTERS = 3


class OpenFile(NamedTuple):
    """A regular file that a process has open for writing."""

    descriptor: int
    path: str
    position: int
    size: int
    modified: int  # seconds since the epoch
    appends: bool = False


class Content(Enum):
    """What a file that is being written has in it."""

    LOG = "log"  # it may be cut anywhere without harm
    TEXT = "text"  # a log or a save: only how fast it grows can tell
    CHECKPOINT = "checkpoint"


def by_name(file: OpenFile) -> Content | None:
    """Return the kind of content that the file's name or its append flag shows, or None if it must be read to tell."""
    name = file.path.rpartition("/")[2]
    if _SCRATCH.match(file.path) or _LOG_NAME.fullmatch(name):
        return Content.LOG
    if _CHECKPOINT_NAME.fullmatch(name):
        return Content.CHECKPOINT
    return Content.LOG if file.appends else None


def by_tail(file: OpenFile, tail: bytes) -> Content:
    """Return the kind of content that the file's last bytes show."""
    is_text = b"\0" not in tail and tail.decode(errors="replace").count("\ufffd") <= _MOST_CUT_CHARACTERS
    if is_text and file.descriptor in (1, 2):
        return Content.LOG
    return Content.TEXT if is_text and (not tail or b"\n" in tail) else Content.CHECKPOINT
