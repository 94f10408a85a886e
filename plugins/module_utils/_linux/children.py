# SPDX-License-Identifier: GPL-3.0-or-later
"""Work that may hang, done in a child process that we can abandon."""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import os
import select
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

from . import libraries, syscalls
from .clock import Deadline

T = TypeVar("T")

SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MAX_OUTPUT = 1 << 24  # py-spy takes 320 bytes for a frame


class NoAnswer(OSError):
    """A child outlasted its deadline, or died."""


def drop_descriptors_but(descriptors: Sequence[int]) -> None:
    """Let go of every descriptor but the given ones and our files in memory.

    Call this in a new child, which could otherwise hold the ssh session's pipes and our locks for ever.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, null, *descriptors}:
        if not libraries.is_in_memory(descriptor):
            # Overwritten rather than closed: an inherited object may close its number later.
            os.dup2(null, descriptor, inheritable=False)


class Child:
    """A forked child that answers each request with the result of `serve(request)`, or with its exception."""

    def __init__(self, serve: Callable[[Any], Any]) -> None:
        self._pipe, childs_end = multiprocessing.connection.Pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                syscalls.die_with_parent()
                drop_descriptors_but([childs_end.fileno()])
                while True:
                    request = childs_end.recv()
                    try:
                        childs_end.send((True, serve(request)))
                    except Exception as error:
                        childs_end.send((False, error))
            finally:
                os._exit(0)
        childs_end.close()

    def send(self, request: Any = None) -> None:
        self._pipe.send(request)

    def answer(self, deadline: Deadline) -> Any:
        """Return the child's answer to the last request, or raise its exception.

        Raise NoAnswer if it is late or dead.
        """
        if not readable([self._pipe.fileno()], deadline.left):
            raise NoAnswer(f"no answer within {deadline.seconds:g} s")
        try:
            succeeded, value = self._pipe.recv()
        except (EOFError, ConnectionResetError):
            raise NoAnswer("the process that asked has crashed") from None
        if not succeeded:
            raise value
        return value

    def close(self) -> None:
        """Kill the child, and do not wait for it: a child that is stuck in the kernel would never be reaped."""
        self._pipe.close()
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, os.WNOHANG)


def call_all(functions: Sequence[Callable[[], T]], seconds: float) -> list[T]:
    """Run each function in a child of its own, all at once, and return their results in order."""
    deadline = Deadline(seconds)

    def call(position: int) -> T:
        return functions[position]()

    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(contextlib.closing(Child(call))) for _function in functions]
        for position, child in enumerate(children):
            child.send(position)
        return [child.answer(deadline) for child in children]


def readable(descriptors: Sequence[int], seconds: float) -> set[int]:
    """Wait up to `seconds` for a descriptor to become readable, and return all the descriptors that are."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _events in poller.poll(seconds * 1000)}


class CommandResult(NamedTuple):
    """How a command has ended, and the end of its output."""

    status: int | None  # None if the command outlasted its deadline
    output: str

    @property
    def last_line(self) -> str:
        return "no answer in time" if self.status is None else self.output.strip().rpartition("\n")[2][:300]


def start(argv: Sequence[str], feed: bytes, **options: Any) -> subprocess.Popen[bytes]:
    """Start a command with no terminal and nothing of our environment.

    `feed` is the command's standard input, and `options` are passed to Popen.
    """
    with open(os.memfd_create("input"), "w+b") as source:
        source.write(feed)
        source.seek(0)
        streams = {"stdin": source, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        settings: dict[str, Any] = {**streams, "env": {"PATH": SEARCH_PATH, "LC_ALL": "C"}, **options}
        return subprocess.Popen(argv, cwd="/", start_new_session=True, **settings)


def run(argv: Sequence[str], seconds: float, feed: bytes = b"", **options: Any) -> CommandResult:
    """Run a command, and return its status and the end of its output. Kill it if it outlasts `seconds`."""
    deadline = Deadline(seconds)
    process = start(argv, feed, **options)
    stream: BinaryIO = cast("BinaryIO", process.stdout)
    pipe = stream.fileno()
    exited = os.pidfd_open(process.pid)
    watched = [pipe, exited]
    output = bytearray()
    while not deadline.passed:
        events = readable(watched, deadline.left)
        if pipe in events:
            chunk = os.read(pipe, 1 << 16)
            output += chunk
            del output[:-_MAX_OUTPUT]
            if not chunk:
                watched.remove(pipe)
        elif events:
            break
    status = process.poll()
    if status is None:
        os.killpg(process.pid, signal.SIGKILL)
    os.close(exited)
    stream.close()
    return CommandResult(status, output.decode(errors="replace"))
