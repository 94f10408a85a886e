# SPDX-License-Identifier: GPL-3.0-or-later
"""Quoting a message for each service, so that the service shows it as it stands and its commands can be pasted."""

from __future__ import annotations

import html
import re
from collections.abc import Callable
from typing import NamedTuple

from ...module_utils._model.text import shortened
from .messages import Message

# These services, by Apprise's names, show plain text, and act on nothing in it.
_PLAIN_SERVICES = ("E-Mail", "JSON", "XML", "Form", "ntfy", "Gotify", "Pushover", "Pushbullet", "Syslog")
# Chats act on fences and mentions even in a code block. A space after the first character makes them plain text.
_LIVE = re.compile(r"`(?=``)|@(?=everyone|here|(?:all|channel|room)(?![a-z]))|<(?=[@#!]|at>|users/)", re.IGNORECASE)
_SHORTEST_BODY = 40


class Quoting(NamedTuple):
    """How one service gets a message."""

    body_format: str  # as Apprise names it
    quote: Callable[[str], str]


def for_service(name: str, default_format: str) -> Quoting:
    """Return the quoting for the service of that name. A service that we do not know is taken for a chat."""
    if name in _PLAIN_SERVICES:
        return Quoting("text", str)
    if name == "Slack":  # under any other format, Apprise turns what we escape back into mentions
        return Quoting("text", lambda text: _code_block(html.escape(text, quote=False)))
    if name == "Matrix" or default_format == "html":
        return Quoting("html", lambda text: f"<pre>{html.escape(_defused(text), quote=False)}</pre>")
    return Quoting(default_format, _code_block)


def body(message: Message, quote: Callable[[str], str], room: int) -> str:
    """Return the quoted text in at most `room` characters.

    We shorten the text ourselves, because a service that cut it would also cut off the end of the quoting.
    """
    log_lines = list(message.log_lines)
    text = "\n".join([*message.before, *log_lines, *message.after])
    while len(quote(text)) > room and len(text) > _SHORTEST_BODY:
        if len(log_lines) > 1:
            del log_lines[0]
            text = "\n".join([*message.before, *log_lines, *message.after])
        else:
            text = shortened(text, len(text) * 19 // 20)
    return quote(text)


def _code_block(text: str) -> str:
    return f"```\n{_defused(text)}\n```"


def _defused(text: str) -> str:
    return _LIVE.sub(r"\g<0> ", text)
