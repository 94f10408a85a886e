# SPDX-License-Identifier: GPL-3.0-or-later
"""Jobs that a manager would start again. We tell the manager to stop that one program as soon as the job has ended."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .._linux import caller, procfs
from .._linux.clock import Deadline
from .._linux.signals import is_dying
from .._linux.tracing import Tracer
from .._model.errors import Reason, Refusal
from .._model.jobs import Job, Kind
from .._model.observation import Observation
from .._model.processes import Process
from .._model.programs import Service, service_of
from .._model.text import listing
from .._outcome.outcome import Outcome
from .._target.target import Target
from .managers.base import CannotAsk, Console, ManagedProgram, Manager, NotStopped
from .managers.registry import MANAGERS

_SHUTDOWN_SECONDS = 15


def managers_of(job: Job, seen: Observation) -> Iterator[tuple[Manager, Process, Process]]:
    """Yield the nearest service above the job if we can ask it: its kind, its process, and its child above the job.

    Podman's conmon may in turn belong to a systemd unit, so there can be more than one such service.
    """
    child = job.head
    for parent in seen.processes.ancestors(job.head):
        yield from ((kind, parent, child) for kind in MANAGERS if kind.recognises(parent, child))
        service = service_of(parent)
        is_a_go_between = service is Service.PODMAN or (service is Service.INIT and parent.pid != seen.init)
        if service and not is_a_go_between:
            return
        child = parent


class ManagerStops:
    """The managers' programs that one round of signals must have stopped.

    They are looked up before any signal, and in check mode too.
    """

    def __init__(self, target: Target, outcome: Outcome, seen: Observation, jobs: Sequence[Job]) -> None:
        self._outcome = outcome
        self._tracers: dict[int, Tracer] = {}
        self._managers: dict[int, Manager] = {}  # by the pid of the program's main process
        self.pending: list[ManagedProgram] = []
        self.unasked: list[Process] = []
        self.stopped: list[ManagedProgram] = []
        self.failure: Refusal | None = None
        self.servers = [holder.process for job in jobs for holder in job.holders if holder.kind is Kind.MPS_SERVER]
        by_main_pid = {
            main.pid: (kind, manager, main)
            for job in jobs
            if not job.named
            for kind, manager, main in managers_of(job, seen)
        }
        for kind, manager, main in by_main_pid.values():
            try:
                self._look_up(kind, target, seen, manager, main)
            except (CannotAsk, OSError) as error:
                self.unasked.append(manager)
                outcome.warn(f"{manager} could not be asked to stop the job, and may start it again: {error}")

    def hide_exits(self) -> None:
        """Trace the main processes whose manager must not learn of their exit before it is told to stop them."""
        self._tracers = {program.main.pid: Tracer([program.main]) for program in self.pending if program.hides_exit}

    def untraced(self, processes: Iterable[Process]) -> list[Process]:
        """Return the processes that we do not trace here. A process can have only one tracer."""
        return [process for process in processes if process.pid not in self._tracers]

    def close(self) -> None:
        for tracer in self._tracers.values():
            tracer.close()

    def stop_ended(self) -> None:
        """Stop the programs whose main process has ended. Any sooner, the manager would cut the grace short."""
        ended = [program for program in self.pending if is_dying(program.main)]
        for program in ended:
            caller.require_present()
            self._stop(program)

    def shut_servers_down(self) -> None:
        """Have the MPS servers shut down, once their clients have gone. A server never gets a signal."""
        of_servers = [program for program in self.pending if program.main in self.servers]
        for program in of_servers:
            self._stop(program)
        for _poll in Deadline(_SHUTDOWN_SECONDS if self.stopped else 0).polls(0.05):
            left = [server for server in self.servers if next(procfs.threads(server.pid), None)]
            if not left:
                return
        advice = f"in the container: echo shutdown_server {left[0].inner_pids[0]} | nvidia-cuda-mps-control"
        raise Refusal(Reason.BUSY, f"the MPS server {listing(left)} has not shut down", advice)

    def _look_up(self, kind: Manager, target: Target, seen: Observation, manager: Process, main: Process) -> None:
        if len(manager.inner_pids) != 1 or not main.inner_pids:
            raise CannotAsk("it runs in a container of its own")
        if program := kind.find(Console(target, seen, manager), main):
            self.pending.append(program)
            self._managers[main.pid] = kind
            for warning in program.warnings:
                self._outcome.warn(warning)

    def _stop(self, program: ManagedProgram) -> None:
        outcome = self._outcome
        tracer = self._tracers.get(program.main.pid) or Tracer([])
        self.pending.remove(program)
        try:
            stopped = self._managers[program.main.pid].stop(program, tracer.close)
        except NotStopped as error:
            message = f"{program} could not be stopped, so it may come back: {error}"
            self.failure = Refusal(Reason.RESPAWNING, message, error.command)
            return
        finally:
            tracer.close()
        if not stopped:
            outcome.note("unit", f"{program} stays active, for its other processes")
            return
        self.stopped.append(program)
        outcome.acted("signalled")
        outcome.note("unit" if program.manager == "systemd" else "stop", f"stopped {program}")
        outcome.will_stop(program.manager, program.name, program.start_again, done=True)
