# SPDX-License-Identifier: GPL-3.0-or-later
"""How a run has ended, by what its shell has reported and by the end of its log. Both are the container's word."""

from __future__ import annotations

import re
import signal
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from .._jobs import shell

_BY_SIGNAL = 128  # a shell adds the signal's number to this
ASKED_TO_END = (_BY_SIGNAL + signal.SIGINT, _BY_SIGNAL + signal.SIGTERM)
_BROKEN_PIPE = _BY_SIGNAL + signal.SIGPIPE  # the reader had seen enough
_NOT_A_CHILD = 127  # what `wait` answers for a job that the shell no longer knows
_EXCERPT_LINES = 12
MOST_ECHOES = 20

_RANK = r"(?:\[(?:rank|default)\d+\]: ?)?"
# What libraries print while a process goes down, after its last word.
_EXIT_NOISE = re.compile(
    rf"{_RANK}(?:wandb:|\[W\d|=+$|.*\w+Warning: |\s+warnings\.warn\(|CUDA kernel errors might|For debugging consider"
    r"|Compile with `TORCH_USE_CUDA_DSA|Search for `cudaError|Set the environment variable HYDRA_FULL_ERROR)"
)
# A progress bar that is cut short draws itself once more, below the error.
_UNFINISHED_BAR = re.compile(r"(?<!\d)\d\d?%\|[^|]*\| *\d+/\d+ \[")
# torchrun ends the other ranks with SIGTERM whenever one fails, so only its root cause tells.
_ROOT_CAUSE = re.compile(
    r"^Root Cause \(first observed failure\):\n(?:[\[ ].*\n)*? +exitcode +: (-?\d+).*(?:\n[ -].*)*\Z",
    re.MULTILINE,
)
# bash tells of a signal with a line for each command of the pipe. Only the first begins with the shell's name.
_BY_BASH = r"(?:(?:\S+: (?:line \d+: )?)? *\d+ )?"
_REST_OF_A_PIPE = re.compile(r" +\d+ (?:Done|Exit \d+|Broken pipe)? +\| ")
_ASKED = re.compile(
    rf"SignalException: Process \d+ got signal: (?:2|15)\b|^{_RANK}KeyboardInterrupt$|<Signals\.SIG(?:TERM|INT)\b"
    rf"|exits with return code = -(?:2|15)$|^{_BY_BASH}Terminated\b"
)
_LIGHTNING_WAS_ASKED = re.compile(r"Received SIGTERM|Detected KeyboardInterrupt")
_LIGHTNING_LINES = 5  # it may go on to draw its progress bar, and to say that it has saved
_DIED = re.compile(rf"{_BY_BASH}(?:Killed|Segmentation fault|Aborted|Bus error)\b")
# An error that nothing has caught begins in the program's outermost frame, and its exception is the last line.
# Its first line may follow a progress bar, which does not end its own.
_UNCAUGHT = re.compile(
    r"^(?P<before>.*\n)?.*Traceback \(most recent call last\):\n"
    rf"{_RANK} +File .*, in (?:<module>|_run_module_as_main)\n(?:{_RANK} .*\n)*"
    rf"{_RANK}(?P<error>[\w.]+)(?::.*)?(?:\n{_RANK}\s.*)*\Z",
    re.MULTILINE,
)
_EXCEPTION = re.compile(rf"{_RANK}[\w.]*(?:Error|Exception|Interrupt)\b")
_OF_A_LAUNCHER = re.compile(r"ChildFailedError|CalledProcessError")
_OF_A_PEER = re.compile(
    r"(?i)connection (?:closed|reset) by (?:remote )?peer|ncclRemoteError|RendezvousConnectionError"
)


class Failure(NamedTuple):
    """A part of a run's line that did not end with 0."""

    name: str  # by which a later look knows it again
    status: int


class Exit(NamedTuple):
    """What a run's shell has reported."""

    started: bool = True
    status: int | None = None  # of the line's foreground
    background: tuple[Failure, ...] = ()
    jobs: tuple[int, ...] = ()  # the pids in the container of the background jobs that it has started
    signalled: bool = False  # the shell itself got SIGINT or SIGTERM
    signalled_late: bool = False  # only after it had reported the foreground's status
    at: float = 0  # when it last reported, in seconds since the epoch
    awaited: bool = False  # it may still report
    complaint: str = ""  # why it did not get as far as the command

    @property
    def failures(self) -> list[Failure]:
        own = [Failure("foreground", self.status)] if self.status else []
        return [*own, *self.background]

    def names_of_ended(self, living: Collection[int]) -> list[str]:
        """Return the names under which the parts of the line that have ended by now have failed, or may prove to have.

        A shell that waits for its foreground cannot report a background job. `living` are pids in the container.
        """
        return [*(failure.name for failure in self.failures), *(f"job {pid}" for pid in self.jobs if pid not in living)]

    def deciding_status(self, excused: Collection[str]) -> int | None:
        """Return the foreground's status, or that of a background job that has failed. A failure outranks a signal."""
        counted = [failure.status for failure in self.failures if failure.name not in excused]
        return min(counted, key=ASKED_TO_END.__contains__, default=None if self.status is None else 0)


def parse_exit(reports: str, at: float, *, awaited: bool) -> Exit:
    """Parse the lines that keeper.py has a run's shell write."""
    before, has_ended, after = reports.partition("exit ")
    foreground = re.match(r"\d{1,3}$", after, re.MULTILINE) if has_ended else None
    status = int(foreground[0]) if foreground else None
    started = "started\n" in reports
    return Exit(
        started=started,
        status=0 if status == _BROKEN_PIPE else status,
        background=tuple(_background_failures(reports, len(before))),
        jobs=tuple(map(int, re.findall(r"^job (\d{1,9})$", reports, re.MULTILINE))),
        signalled="signalled\n" in reports,
        signalled_late="signalled\n" in after and "signalled\n" not in before,
        at=at,
        awaited=awaited,
        complaint="" if started else reports.strip()[-300:],
    )


def _background_failures(reports: str, foregrounds_end: int) -> Iterator[Failure]:
    """Yield the background jobs that have failed. Before its own end, a line may end helpers, as with `kill %1`."""
    for position, report in enumerate(re.finditer(r"^background (\d{1,3})(?: (\d+))?$", reports, re.MULTILINE)):
        status = int(report[1])
        is_meant = status in ASKED_TO_END and report.start() < foregrounds_end
        if not is_meant and status not in (0, _BROKEN_PIPE, _NOT_A_CHILD):
            yield Failure(f"job {report[2]}" if report[2] else f"background {position}", status)


def signal_name(status: int | None) -> str | None:
    return {_BY_SIGNAL + number.value: number.name for number in signal.Signals}.get(status or 0)


def in_words(exit: Exit, status: int | None) -> str:
    """Say how a run has ended, as the rest of a sentence that begins with "it"."""
    if not exit.started:
        return f"could not be started: {exit.complaint}" if exit.complaint else "was never started"
    if name := signal_name(status):
        return f"was ended by {name}"
    return "ended, and left no status" if status is None else f"exited with status {status}"


class LogEnd(Enum):
    """What the end of a log says of the program's end."""

    NOTHING = "nothing"
    ERROR = "error"
    ASKED = "asked"  # by SIGINT or SIGTERM
    UNREAD = "unread"  # its container is down, or a pass has no need of the log


def read_log_end(lines: Sequence[str], echoes: Sequence[str] = (), *, is_cut_short: bool = False) -> LogEnd:
    """Tell how the log ends, leaving aside the lines that begin with one of `echoes`.

    With `is_cut_short`, the output goes to a reader such as `head`, so a broken pipe is no error.
    """
    own = _own_lines(lines, echoes)
    if own and _UNFINISHED_BAR.search(own[-1]):
        own.pop()
    if not own:
        return LogEnd.NOTHING
    text = "\n".join(own)
    if root := _ROOT_CAUSE.search(text):
        was_asked = int(root[1]) in (-signal.SIGINT, -signal.SIGTERM, *ASKED_TO_END)
        return LogEnd.ASKED if was_asked else LogEnd.ERROR
    if _ASKED.search(own[-1]):
        return LogEnd.ASKED
    if _DIED.match(own[-1]) or _ends_in_uncaught_error(text, is_cut_short=is_cut_short):
        return LogEnd.ERROR
    return LogEnd.ASKED if any(map(_LIGHTNING_WAS_ASKED.search, own[-_LIGHTNING_LINES:])) else LogEnd.NOTHING


def death_notice(lines: Sequence[str], echoes: Sequence[str]) -> list[str]:
    """Return the log's last line if a shell says in it that a program has died of a signal, and else no line."""
    return [line for line in _own_lines(lines, echoes)[-1:] if _DIED.match(line)]


def _own_lines(lines: Sequence[str], echoes: Sequence[str]) -> list[str]:
    """Return the lines that can tell how a program has ended."""
    return [
        line
        for line in lines
        if not (_EXIT_NOISE.match(line) or _REST_OF_A_PIPE.match(line) or line.startswith(tuple(echoes)))
    ]


def _ends_in_uncaught_error(text: str, *, is_cut_short: bool) -> bool:
    found = _UNCAUGHT.search(text)
    if found is None or (found["before"] or "").startswith("Exception ignored"):
        return False
    return not (is_cut_short and found["error"] == "BrokenPipeError")


def is_cut_short(command: str) -> bool:
    """Tell whether the line pipes something into `head`, which ends its writer by design."""
    return bool(re.search(r"(?<!\|)\|&?\s*head\b", command))


def echoes_of(scripts: Iterable[str]) -> list[str]:
    """Return how the lines begin that these shell scripts print. They may follow the error of a program in a log."""
    statements = (statement.words for script in scripts for statement in shell.statements(script))
    texts = (" ".join(words[1:]) for words in statements if words[0] == "echo")
    beginnings = (re.split(r"[$`>]", text)[0].strip()[:80] for text in texts)
    return sorted({text for text in beginnings if len(text) > 1})[:MOST_ECHOES]


def error_lines(lines: Sequence[str]) -> list[str]:
    """Return the lines that end with the program's own error, as a launcher adds a long report of its own."""
    errors = [at for at, line in enumerate(lines) if _EXCEPTION.match(line) and not _OF_A_LAUNCHER.search(line)]
    has_launchers_report = any(map(_OF_A_LAUNCHER.search, lines))
    end = errors[-1] + 1 if errors and has_launchers_report else len(lines)
    return list(lines[max(0, end - _EXCERPT_LINES) : end])


def blames_a_peer(lines: Sequence[str]) -> bool:
    """Tell whether the error is only that another machine of the run has gone."""
    return any(map(_OF_A_PEER.search, lines))
