# SPDX-License-Identifier: GPL-3.0-or-later
"""Jobs that a manager would start again: it is told to stop that one program, as soon as the job has ended."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from .._core.errors import Reason, Refusal
from .._core.model import Job, Kind, Observation, Process, ancestors
from .._core.outcome import Outcome
from .._core.programs import Service, service_of, units_of
from .._core.text import listing
from .._system import caller, procfs
from .._system.clock import Deadline
from .._system.guest import System
from .._system.holds import Hold
from .._system.signals import is_dying

if TYPE_CHECKING:
    from .._managers.base import Program

_QUIT_SECONDS = 15
_ASKED = (Service.SYSTEMD, Service.SUPERVISORD, Service.PM2, Service.DOCKER, Service.PODMAN, Service.MPS)


def _ask(system: System, seen: Observation, manager: Process, main: Process) -> Program | str | None:
    """The program whose main process this is, or why the manager could not be asked."""
    # Imported late: a node compiles each file anew for every task, and most jobs have no such manager.
    from .._managers import base, engines, mps, pm2, supervisord, systemd

    adapter = dict(zip(_ASKED, (systemd, supervisord, pm2, engines, engines, mps)))[service_of(manager) or _ASKED[0]]
    try:
        if len(manager.inner_pids) != 1 or not main.inner_pids:
            raise base.CannotAsk("it runs in a container of its own")
        program: Program | None = adapter.program_of(base.Console(system, seen, manager), main)
    except (base.CannotAsk, OSError) as error:
        return str(error)
    return program


def _managed(job: Job, seen: Observation) -> Iterator[tuple[Process, Process]]:
    """The nearest service above the job if it can be asked, with its child. Podman's may be a unit's in turn."""
    child = job.head
    for parent in ancestors(job.head, seen.processes):
        service = service_of(parent)
        in_a_unit = "".join(units_of(child)[-1:]).endswith(".service")
        if service in _ASKED and (service is not Service.SYSTEMD or in_a_unit):
            yield parent, child
        if service and service is not Service.PODMAN and not (service is Service.INIT and parent.pid != seen.init):
            return
        child = parent


class Programs:
    def __init__(self, system: System, outcome: Outcome, seen: Observation, jobs: Sequence[Job]) -> None:
        """Before any signal, and in check mode too."""
        self._outcome = outcome
        self._holds: dict[int, Hold] = {}
        self.pending: list[Program] = []
        self.unasked: list[Process] = []
        self.stopped: list[Program] = []
        self.failure: Refusal | None = None
        self._servers = [each.process for job in jobs for each in job.holders if each.kind is Kind.MPS_SERVER]
        pairs = {main.pid: (manager, main) for job in jobs if not job.named for manager, main in _managed(job, seen)}
        for manager, main in pairs.values():
            found = _ask(system, seen, manager, main)
            if isinstance(found, str):
                self.unasked.append(manager)
                outcome.warn(f"{manager} could not be asked to stop the job, and may start it again: {found}")
            elif found:
                self.pending.append(found)
                for warning in found.warnings:
                    outcome.warn(warning)

    def hold(self, frozen: Sequence[Process]) -> list[Process]:
        """Returns those of `frozen` that it has not taken charge of."""
        for main in (program.main for program in self.pending if program.holds_exit):
            self._holds[main.pid] = Hold([main], frozen)
        return [process for process in frozen if process.pid not in self._holds]

    def thaw(self) -> None:
        for hold in self._holds.values():
            hold.thaw()

    def close(self) -> None:
        for hold in self._holds.values():
            hold.close()

    def stop_ended(self) -> None:
        """Any sooner, the manager would signal the job and its loaders together, and cut the grace short."""
        for program in [each for each in self.pending if is_dying(each.main)]:
            caller.require_present()
            self.pending.remove(program)
            self._stop(program)
            self._let_go(program)

    def quit_servers(self) -> None:
        """Once their clients have gone. An MPS server never gets a signal."""
        for program in [each for each in self.pending if each.stops_itself]:
            self.pending.remove(program)
            self._stop(program)
        for _ in Deadline(_QUIT_SECONDS if self.stopped else 0).polls(0.05):
            left = [server for server in self._servers if next(procfs.threads(server.pid), None)]
            if not left:
                return
        raise Refusal(
            Reason.BUSY,
            f"the MPS server {listing(left)} has not quit",
            "in the container: echo quit | nvidia-cuda-mps-control",
        )

    def _stop(self, program: Program) -> None:
        console, outcome = program.console, self._outcome
        if program.left_if and self._remains(program):
            outcome.note("unit", f"{program} stays active, for its other processes")
            return
        for _ in Deadline(_QUIT_SECONDS).polls(0.05) if program.restarts_as_it_exits else ():
            if is_dying(console.manager):
                break
        with ThreadPoolExecutor(1) as pool:
            stop = pool.submit(console.run, *program.stop, feed=program.feed)
            for _ in Deadline(_QUIT_SECONDS).polls() if program.progress else ():
                if stop.done() or "STOPPING" in console.run(*program.progress).output:
                    self._let_go(program)
                    break
            ran = stop.result()
        if ran.status != 0 and not re.search(program.stopped_already, ran.output):
            message = f"{program} could not be stopped, so it may come back: {ran.last_line}"
            self.failure = Refusal(Reason.RESPAWNING, message, console.spelled(*program.stop))
            return
        self.stopped.append(program)
        outcome.acted("signalled")
        outcome.note("unit" if program.manager == "systemd" else "stop", f"stopped {program}")
        outcome.will_stop(program.manager, program.name, console.spelled(*program.start), done=True)

    def _let_go(self, program: Program) -> None:
        if program.main.pid in self._holds:
            self._holds.pop(program.main.pid).close()

    @staticmethod
    def _remains(program: Program) -> bool:
        states = (program.console.run(*program.left_if).last_line for _ in range(3))
        return next((state for state in states if state != "running"), "") == "exited"
