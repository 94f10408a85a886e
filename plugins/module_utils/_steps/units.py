# SPDX-License-Identifier: GPL-3.0-or-later
"""Jobs that are a systemd unit's main process: unless the unit is stopped, systemd may start them again."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.launchers import Lineage, is_service, unit_of
from .._core.model import Process
from .._core.outcome import Outcome
from .._system import caller, procfs
from .._system.guest import System
from .._system.signals import Pidfds, is_dying

_SYSTEMCTL_SECONDS = 10


class Units:
    def __init__(self, system: System, outcome: Outcome, pidfds: Pidfds) -> None:
        self._system = system
        self._outcome = outcome
        self._pidfds = pidfds
        self._mains: dict[str, Process] = {}
        self._stopped: set[str] = set()

    def learn(self, lineage: Lineage, spared: Sequence[Process]) -> None:
        """Before any signal: which units have a job, or its launcher, as their main process?"""
        system = self._system
        candidates = [each for each in (*lineage.jobs, *lineage.launchers) if each.ppid == system.init]
        off_limits = {None, *map(unit_of, spared)}
        for process in candidates if system.runs_systemd else ():
            unit = unit_of(process)
            if unit and unit not in off_limits and not is_service(process):
                ran = system.run_program(
                    ["systemctl", "show", "--property=MainPID", "--value", "--", unit], _SYSTEMCTL_SECONDS
                )
                inner = procfs.namespace_pids(process.pid)[len(procfs.namespace_pids(system.init)) - 1 :][:1]
                if [ran.last_line] == [str(pid) for pid in inner] and self._pidfds.take(process):
                    self._mains[unit] = process

    def stop_ended(self) -> None:
        """Stop each unit whose main process has ended. Sooner, systemd would signal loaders and job together."""
        outcome = self._outcome
        for unit, main in list(self._mains.items()):
            if self._pidfds.alive([main]) and not is_dying(main):
                continue
            del self._mains[unit]
            caller.require_present()
            ran = self._system.run_program(["systemctl", "stop", "--no-block", "--", unit], _SYSTEMCTL_SECONDS)
            if ran.status == 0:
                self._stopped.add(unit)
                outcome.acted("signalled")
                outcome.note("unit", f"stopped the systemd unit {unit}")
            elif "not loaded" not in ran.output:  # a transient unit goes with its process
                outcome.warn(f"systemctl stop {unit} failed: {ran.last_line}")

    def has_stopped(self, process: Process) -> bool:
        return unit_of(process) in self._stopped
