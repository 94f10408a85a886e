# SPDX-License-Identifier: GPL-3.0-or-later
"""What an observer looks with: NVML, the list of processes, and py-spy. One of each serves a whole node."""

from __future__ import annotations

import base64
import os
import zlib
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from .._hangs import notes
from .._hangs.watch import Baseline
from .._jobs.holders import classify
from .._linux import procfs
from .._model.cards import Card
from .._model.errors import PySpyWanted, Refusal
from .._model.jobs import Kind
from .._model.processes import Process
from .._model.runs import RunScope
from .._model.selectors import Selector
from .._nvidia.nvml import Nvml
from .._nvidia.scan import Scanner
from .._request.request import Request
from .._target.files import find_program
from .._target.target import Target

HOW_TO_GET_PY_SPY = (
    "no Python stacks: `pip install py-spy` on a controller of the node's kind or on the node, "
    f"or set gpu_reset_py_spy to its build for Linux on {os.uname().machine}"
)


class Sensors:
    """The sensors of one node. NVML's child and py-spy's program are made when they are first used."""

    def __init__(self, request: Request, runs_of: Callable[[Target], Sequence[RunScope]]) -> None:
        self.runs_of = runs_of
        self.options = request.cards
        self.stacks = request.stacks
        self.check_mode = request.check_mode
        self.by_contexts = bool(request.checks.need_gpus)
        self.leaves_notes = not request.check_mode
        self.scanner = Scanner()
        self.baseline: Baseline | None = None
        self.would_end: set[int] = set()  # in check mode, the pids that would have been ended in the containers so far
        self._kept: dict[tuple[tuple[Selector, ...], ...], set[tuple[int, int]]] = {}  # by `keep` and `only`

    @property
    def kept_so_far(self) -> set[tuple[int, int]]:
        """Return the keys of the first holders of the jobs that `keep` and `only` have kept since this module began."""
        return self._kept.setdefault((self.options.keep, self.options.only), set())

    @property
    def py_spy_is_on_offer(self) -> bool:
        return self.stacks.stacks and self.stacks.py_spy_on_offer == os.uname().machine

    def ask_for_py_spy(
        self, vmids: Collection[int | None], *, for_leftovers: bool, for_working_jobs: bool = True
    ) -> None:
        """Raise PySpyWanted if there are stacks to read. py-spy is large, so the controller sends it only then.

        A job that has sent its cards work since the last look is neither hung nor unused, whatever its stacks show.
        """
        if not self.py_spy_is_on_offer:
            return
        # Reading the property starts NVML's child, which then loads the library during the scan.
        self.nvml  # noqa: B018
        self.scanner.scan_all()
        processes = self.scanner.processes
        readable = {pid for pid, process in processes.items() if process.container in vmids and _has_stacks(process)}
        if not readable or self.py_spy or (not for_working_jobs and self._have_all_sent_work(readable)):
            return

        def has_live_job(cards: Sequence[Card]) -> bool:
            return any(holder.live and holder.process.pid in readable for holder in classify(processes, cards, None, 0))

        # A fork may look like a leftover until NVML lists it.
        if for_leftovers or has_live_job(()) or has_live_job(self._cards()):
            raise PySpyWanted

    def _have_all_sent_work(self, pids: Collection[int]) -> bool:
        """Tell whether each owner of a context among these processes has sent its cards work since the last look."""
        holders = classify(self.scanner.processes, self._cards(), None, 0)
        owners = [holder.process for holder in holders if holder.kind is Kind.JOB and holder.process.pid in pids]
        return notes.have_all_sent_work(owners)

    def _cards(self) -> Sequence[Card]:
        """Return the node's cards, or none if NVML fails. The observer reports that failure later."""
        try:
            return self.nvml.read(self.nvml.inventory().minors)
        except Refusal:
            return ()

    @cached_property
    def py_spy(self) -> bytes:
        """Return the bytes of py-spy's program, or no bytes if stacks are switched off or there is no py-spy."""
        if not self.stacks.stacks:
            return b""
        if self.stacks.sent_py_spy:
            return zlib.decompress(base64.b64decode(self.stacks.sent_py_spy))
        folder, name = os.path.split(self.stacks.py_spy or "py-spy")
        path = find_program(name, [folder])
        program = procfs.read(path) if path else b""
        return program if program.startswith(b"\x7fELF") else b""

    @cached_property
    def nvml(self) -> Nvml:
        return Nvml(self.options.nvml_timeout)

    def close(self) -> None:
        if "nvml" in self.__dict__:
            self.nvml.close()


def _has_stacks(process: Process) -> bool:
    return bool(process.python and process.mapped and not process.dying)
