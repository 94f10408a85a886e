# SPDX-License-Identifier: GPL-3.0-or-later
"""Sending messages through Apprise. A URL is a secret, so it is only ever named by its place in a variable."""

from __future__ import annotations

import hashlib
import importlib
import logging
import re
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...module_utils._model.advice import install
from ...module_utils._model.errors import bad_input
from ...module_utils._model.row_types import Receipt
from . import quoting
from .messages import Message

_SECONDS = 20  # the time for one message; after as long, no further message to that URL is begun
_MOST_TRIES = 3
_NEXT_URL = r"[\s,]+(?=[A-Za-z][\w+.-]*://)"
_USER_NAME = re.compile(r"[\w.@$\\-]{1,64}")
# Apprise accepts a URL of these services that names nobody, and then fails at each message.
_ADDRESSEES = {"ntfy": ("topics", "topic"), "E-Mail": ("targets", "valid address")}
_HOW_TO_WRITE_ONE = (
    "write it as Apprise's documentation shows, such as ntfys://HOST/TOPIC; a webhook is jsons://HOST/PATH"
)


class Destination(NamedTuple):
    """One URL, and the words that stand for it in any output."""

    url: str
    label: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()[:8]


class Audience(NamedTuple):
    """Who gets all messages about a container, and who gets those about one user's jobs."""

    of_all: list[Destination]
    by_user: dict[str, list[Destination]]

    @property
    def is_empty(self) -> bool:
        return not (self.of_all or any(self.by_user.values()))

    def of(self, user: str | None) -> list[Destination]:
        return [*self.of_all, *self.by_user.get(user or "", ())]


@dataclass
class Letter:
    """One message and its recipients. `sent_to` has a URL's digest once it has arrived, `tried_at` for each try."""

    message: Message
    destinations: Sequence[Destination]
    sent_to: list[str]
    tried_at: list[str]

    def is_due_at(self, destination: Destination) -> bool:
        digest = destination.digest
        is_meant = any(own.digest == digest for own in self.destinations)
        return is_meant and digest not in self.sent_to and self.tried_at.count(digest) < _MOST_TRIES

    def receipt(self) -> Receipt | None:
        """Return what the node is to remember, or None if nothing is left to try."""
        is_due = any(map(self.is_due_at, self.destinations))
        return {"sent_to": list(self.sent_to), "tried_at": list(self.tried_at)} if is_due else None


def parse_audience(notify: Any, notify_users: Mapping[str, Any] | None) -> Audience:
    """Check the values of gpu_reset_notify and gpu_reset_notify_users."""
    by_user = {}
    for user, urls in (notify_users or {}).items():
        if not _USER_NAME.fullmatch(user):  # the key may be a piece of a URL, so it is not shown
            raise bad_input("gpu_reset_notify_users has a key that is no user's name", "write it as {alice: URL}")
        by_user[user] = _destinations(urls, f"gpu_reset_notify_users, for {user}")
    return Audience(_destinations(notify, "gpu_reset_notify"), by_user)


def _destinations(value: Any, variable: str) -> list[Destination]:
    """Return the URLs of a list, or of a text with commas or spaces between them. Refuse a URL that cannot work."""
    items = value if isinstance(value, list) else [value]
    urls = [url for item in items if item is not None for url in re.split(_NEXT_URL, str(item).strip(" ,\r\n")) if url]
    for number, url in enumerate(urls, 1):
        service = _service(url)
        if service is None:
            raise bad_input(f"{variable}: URL {number} of {len(urls)} is none that Apprise knows", _HOW_TO_WRITE_ONE)
        attribute, noun = _ADDRESSEES.get(str(service.service_name), ("", ""))
        if not getattr(service, attribute, True):
            raise bad_input(f"{variable}: URL {number} of {len(urls)} names no {noun}", _HOW_TO_WRITE_ONE)
    return [Destination(url, f"{variable}: URL {number}") for number, url in enumerate(urls, 1)]


def deliver(letters: Sequence[Letter]) -> list[str]:
    """Send the letters, note in each letter how that went, and return warnings.

    Each URL has a thread of its own, so that a URL that hangs holds up no other.
    """
    destinations = {
        destination.digest: destination for letter in letters for destination in reversed(letter.destinations)
    }
    due = {
        destination: [letter for letter in letters if letter.is_due_at(destination)]
        for destination in destinations.values()
    }
    began = time.monotonic()
    threads = [
        threading.Thread(target=_send, args=(destination, its_letters, began + _SECONDS), daemon=True)
        for destination, its_letters in due.items()
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, began + 2 * _SECONDS - time.monotonic()))
    return [warning for destination, its_letters in due.items() if (warning := _warning(destination, its_letters))]


def _send(destination: Destination, letters: Sequence[Letter], last_start: float) -> None:
    """Send the letters to one URL, and begin none after the time `last_start`."""
    apprise = _apprise()
    service = _service(destination.url)
    body_format, quote = quoting.for_service(str(service.service_name), _default_format(service))
    service.notify_format = getattr(apprise.NotifyFormat, body_format.upper())
    service.socket_connect_timeout = service.socket_read_timeout = _SECONDS
    sender = apprise.Apprise()
    sender.add(service)
    for letter in letters:
        if time.monotonic() >= last_start:
            return
        title = letter.message.title
        body = quoting.body(letter.message, quote, service.body_maxlen - len(title) - len("\r\n\r\n"))
        letter.tried_at.append(destination.digest)  # before sending, as the answer may never come
        if sender.notify(body, title, letter.message.level):
            letter.sent_to.append(destination.digest)


def _default_format(service: Any) -> str:
    """Return the name of the service's format, which is a text, an enum or a list, by Apprise's version."""
    formats = service.notify_format
    first = formats[0] if isinstance(formats, (list, tuple)) else formats
    return str(getattr(first, "value", first))


def _warning(destination: Destination, letters: Sequence[Letter]) -> str:
    missing = [letter for letter in letters if destination.digest not in letter.sent_to]
    failed = f"{destination.label} has failed, or not answered within {_SECONDS} s"
    if not all(letter.is_due_at(destination) for letter in missing):
        return f"{failed}; after {_MOST_TRIES} tries, a message to it is dropped"
    if any(destination.digest in letter.tried_at for letter in missing):
        return f"{failed}; the next pass or reset tries again"
    return f"{destination.label} is slow; the next pass or reset sends the other messages" if missing else ""


def _service(url: str) -> Any:
    """Return Apprise's object for the URL, or None."""
    return _apprise().Apprise.instantiate(url)


def _apprise() -> Any:
    try:
        apprise = importlib.import_module("apprise")
    except ImportError:
        raise bad_input("messages need the Python library apprise", [install("apprise")]) from None
    logging.getLogger("apprise").disabled = True  # its log would show the URLs
    return apprise
