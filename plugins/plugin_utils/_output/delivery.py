# SPDX-License-Identifier: GPL-3.0-or-later
"""Sending messages through Apprise. A URL is a secret, so it is only ever named by its place in the list."""

from __future__ import annotations

import hashlib
import importlib
import logging
import re
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...module_utils._model.advice import install
from ...module_utils._model.errors import bad_input
from .messages import Message

_SECONDS = 20
_NEXT_URL = r"[\s,]+(?=[A-Za-z][\w+.-]*://)"


class Sent(NamedTuple):
    """What became of some messages."""

    arrived: list[list[str] | None]  # for each: None if it has reached every URL, else the digests of those it has
    warnings: list[str]


def parse_urls(value: Any) -> list[str]:
    """Return those of a list, or of a text with commas or spaces between them. Refuse one that Apprise would."""
    items = value if isinstance(value, list) else [value]
    urls = [url for item in items if item is not None for url in re.split(_NEXT_URL, str(item).strip(" ,\r\n")) if url]
    for number, url in enumerate(urls, 1):
        if not _apprise().Apprise().add(url):
            advice = (
                "write it as Apprise's documentation shows, such as ntfys://HOST/TOPIC; a webhook is jsons://HOST/PATH"
            )
            raise bad_input(f"gpu_reset_notify: URL {number} of {len(urls)} is none that Apprise knows", advice)
    return urls


def deliver(urls: Sequence[str], messages: Sequence[tuple[Message, Sequence[str]]]) -> Sent:
    """Send each message to the URLs whose digests it does not come with. One URL that hangs holds up no other."""
    arrived = [set(earlier) for _, earlier in messages]
    digests = [hashlib.sha256(url.encode()).hexdigest()[:8] for url in urls]

    def send(url: str, digest: str) -> None:
        sender = _apprise().Apprise(url)
        for (message, _), places in zip(messages, arrived):
            if digest not in places and sender.notify(message.body, message.title, message.level, body_format="text"):
                places.add(digest)

    threads = [threading.Thread(target=send, args=pair, daemon=True) for pair in zip(urls, digests)]
    deadline = time.monotonic() + _SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    reached = [sorted(places) for places in arrived]
    warnings = [
        f"gpu_reset_notify: URL {number} has failed, or not answered within {_SECONDS} s; the next run tries again"
        for number, digest in enumerate(digests, 1)
        if not all(digest in places for places in reached)
    ]
    return Sent([None if set(digests) <= set(places) else places for places in reached], warnings)


def _apprise() -> Any:
    try:
        apprise = importlib.import_module("apprise")
    except ImportError:
        raise bad_input("gpu_reset_notify needs the Python library apprise", [install("apprise")]) from None
    logging.getLogger("apprise").disabled = True  # it quotes URLs
    return apprise
