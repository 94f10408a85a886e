# SPDX-License-Identifier: GPL-3.0-or-later
"""An event in words: what has happened, to whom, why, and what was done. The messages and the history share them."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from ...module_utils._model.row_types import Event
from ...module_utils._model.text import counted, printable, shortened, spoken


class _Kind(NamedTuple):
    """The words for one kind of event."""

    headline: str
    done: str
    level: str  # Apprise's


_KINDS = {
    "launched": _Kind("{subject} was launched", "", "info"),
    "started_again": _Kind(
        "{subject} {was_down}, and was started again", "It now runs as attempt {attempt}{retries}.", "warning"
    ),
    "retry_failed": _Kind("the retry of {subject} has failed", "The next pass tries again{retries}.", "failure"),
    "blocked": _Kind(
        "{subject} {is_down}, and cannot be started again yet",
        "Each pass tries again, for an hour. That spends no retry.",
        "failure",
    ),
    "gave_up": _Kind(
        "{subject} {is_down}, and the watchdog has given up", "Nothing was ended or started, as {cause}.", "failure"
    ),
    "recovered": _Kind("{subject} has recovered", "Nothing. It is at work again by itself.", "success"),
    "finished": _Kind("{subject} has finished", "It will not be started again.", "success"),
    "ended": _Kind("{subject} was ended", "It will not be started again.", "warning"),
    "replaced": _Kind("{subject} has made way for a new launch", "The new run takes its name.", "warning"),
    "idles": _Kind("{subject} holds cards that it does not use", "It was left running.", "info"),
    "will_be_ended": _Kind(
        "{subject} is unused, and will be ended",
        "Nothing yet. {playbook} ends it once that has lasted {limit}.",
        "warning",
    ),
    "lingers": _Kind("{subject} has left its cards, and does no work", "It was left running.", "warning"),
    "card_lost": _Kind("a card is lost", "Nothing. The node's dmesg may say why.", "failure"),
    "down": _Kind("a container is DOWN", "The next reset tries to start it.", "failure"),
}
_OF_A_NEWER_RELEASE = _Kind("there is news of {subject}", "", "info")
_WAS_DOWN = {"crashed": "has crashed", "stuck": "was stuck", "interrupted": "was interrupted"}
_IS_DOWN = {**_WAS_DOWN, "stuck": "is stuck"}
# No service can quote a title, so a name gets there only if no service takes any part of it for markup.
_HARMLESS_NAME = re.compile(r"(?=.{1,64}$)[^\W_]+(?:[ _.-][^\W_]+)*")
_LONGEST_LINE = 600


class Message(NamedTuple):
    """One event as plain text. Some of it comes from a container, so no service may take it for markup."""

    title: str
    level: str
    before: Sequence[str]
    log_lines: Sequence[str] = ()  # where there is little room, the first lines are left out
    after: Sequence[str] = ()


def of(event: Event, place: str, advice: str) -> Message:
    """Return the message about an event in the container `place`. `advice` is the event's advice, spelt out."""
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(event["at"]))
    before = [
        *_labelled("Run", [event.get("run")]),
        *_labelled("Notebook", [event.get("notebook")]),
        *_labelled("User", [event.get("user")]),
        *_labelled("Why", [why(event), *event.get("hints", ())]),
        *_labelled("Waits in", [event.get("where")]),
    ]
    after = [
        *_labelled("Problem", [event.get("failure")]),
        *_labelled("Done", [done(event)]),
        *(f"Next: {printable(step)}" for step in advice.split(" ; ") if step),  # a command is never cut
        *_labelled("Command", [event.get("command")]),
        *_labelled("Log", [event.get("log")]),
        f"Seen: {when}",
    ]
    return Message(f"{printable(place)}: {headline(event)}", _kind_of(event).level, before, log_lines(event), after)


def headline(event: Event) -> str:
    state = event.get("state", "")
    return _kind_of(event).headline.format(
        subject=_subject(event), was_down=_WAS_DOWN.get(state, "was down"), is_down=_IS_DOWN.get(state, "is down")
    )


def why(event: Event) -> str:
    """Return the event's cause, with the attempt that it is about."""
    cause = event.get("why", "")
    attempt = event.get("attempt")
    if not (cause and attempt):
        return cause
    return f"in attempt {attempt - 1 if _kind_of(event) is _KINDS['started_again'] else attempt}, {cause}"


def done(event: Event) -> str:
    """Return what we have done about the event, or are going to do."""
    left = event.get("retries_left")
    return _kind_of(event).done.format(
        attempt=event.get("attempt"),
        retries="" if left is None else f", with {counted(left, 'retry', 'retries')} left",
        cause="its retry has been blocked for an hour" if left else "it has no retry left",
        playbook=event.get("playbook") or "The reset",
        limit=spoken(event.get("limit_seconds", 0)),
    )


def log_lines(event: Event) -> list[str]:
    """Return the lines of the log, each behind a bar, so that none can pass for one of ours."""
    return [f"| {shortened(printable(line), _LONGEST_LINE)}" for line in event.get("error", ())]


def _kind_of(event: Event) -> _Kind:
    if event["kind"] == "started_again" and event.get("failure") and "run" not in event:  # as release 1.2.0 put it
        return _KINDS["retry_failed"]
    return _KINDS.get(event["kind"], _OF_A_NEWER_RELEASE)


def _subject(event: Event) -> str:
    """Name the notebook, the run or the job that the event is about."""
    if notebook := event.get("notebook"):
        return _named("notebook", notebook.rpartition("/")[2])
    if "run" in event or event["kind"] not in ("ended", "idles", "will_be_ended"):
        return _named("run", event.get("run", ""))
    return "a job"


def _named(noun: str, name: str) -> str:
    return f"the {noun} {name}" if _HARMLESS_NAME.fullmatch(name) else f"a {noun}"


def _labelled(label: str, texts: Sequence[str | None]) -> list[str]:
    return [f"{label}: {shortened(printable(text), _LONGEST_LINE)}" for text in texts if text]
