# SPDX-License-Identifier: GPL-3.0-or-later
"""An event in words: what, whose, where it hung, and what was done."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...module_utils._model.text import printable, shortened

_KINDS = {  # its title, what was done, and Apprise's level
    "ended": ("a job was ended", "The job was ended, after its grace to save.", "warning"),
    "started_again": ("a run was started again", "The run was started again, as attempt {attempt}.", "warning"),
    "retry_failed": ("a run was started again, and has died", "The next pass tries again.", "failure"),
    "blocked": ("a run is down, and cannot be started again yet", "Each pass tries again, for an hour.", "failure"),
    "recovered": ("a run has recovered", "It is at work again by itself.", "success"),
    "gave_up": ("the watchdog gave up on a run", "It has no retry left. Nothing was ended.", "failure"),
    "finished": ("a run has finished", "It will not be started again.", "success"),
    "card_lost": ("a card is lost", "Nothing was done about it; see dmesg on the node.", "failure"),
    "down": ("a container is DOWN", "The next reset tries to start it.", "failure"),
}
_LABELS = {"command": "Job", "user": "User", "why": "Why", "where": "Stuck in", "log": "Log", "failure": "Then"}
# Full-width twins, which no chat service takes for a mention or for markup.
_TWINS = {ord(char): ord(char) + 0xFEE0 for char in "@#&*`~<>[]|\\"}
_FILE_ENDINGS = r"(?:py|sh|log|ya?ml|json|toml|ipynb|pt|ckpt|txt|out)(?![\w./-])"


class Message(NamedTuple):
    """One event, as Apprise takes it."""

    title: str
    body: str
    level: str


def of(event: Mapping[str, Any]) -> Message:
    title, done, level = _KINDS[event["kind"]]
    lines = [f"{label}: {inert(event[key])}" for key, label in _LABELS.items() if event.get(key)]
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(event["at"]))
    body = "\n".join([*lines, done.format(attempt=event.get("attempt")), f"Seen at {when}."])
    return Message(f"{inert(event['place'])}: {title}", body, level)


def inert(text: str) -> str:
    """Return a container's text so that it mentions nobody, links nowhere and has no markup."""
    text = shortened(printable(text), 300).replace("->", "\u2192").translate(_TWINS).replace("://", "\uff1a//")
    text = re.sub(r"(?<![^\W_])_|_(?![^\W_])", "\uff3f", text)
    return re.sub(rf"\.(?!{_FILE_ENDINGS})(?=[^\W\d_]{{2}})", "\u2024", text)  # a bare domain is a link too
