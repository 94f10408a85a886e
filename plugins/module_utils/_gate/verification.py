# SPDX-License-Identifier: GPL-3.0-or-later
"""After the cards read clean: are they fit, and can the container use them?"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from .._jobs.policy import importing
from .._linux.children import CommandResult
from .._linux.clock import Deadline
from .._model.errors import Reason, Refusal
from .._model.observation import Observation
from .._model.programs import launcher_name
from .._model.text import listing
from .._nvidia import driver, probes
from .._nvidia.devices import library_versions, uvm_major
from .._observation.observer import Observer
from .._outcome.outcome import Outcome
from .._request.request import CheckOptions
from .._target.files import find_program
from .._target.target import User
from . import fitness, pitfalls
from .gate import Gate
from .memory_verdict import STOP_LAUNCHER, verdict_on_memory

_PROBE_SECONDS = 120
_RELEASE_SECONDS = 10


def warn_of_unseen(outcome: Outcome, seen: Observation) -> None:
    """Warn of what a clean reading does not rule out."""
    loading = [process for process in importing(seen) if process.container == seen.vmid]
    if loading:
        outcome.warn(f"torch runs without a GPU context, and may still take a card: {listing(loading)}")
    for card in seen.cards:
        for warning in card.warnings:
            outcome.warn(f"{card}: {warning}")
    hidden = [process for process in seen.members if process.unreadable]
    if hidden:
        outcome.warn(f"could not be inspected: {listing(hidden, 3)}")


def require_no_copy(seen: Observation, outcome: Outcome) -> None:
    """Refuse if our restart's boot has started the job again, even though that job has no card yet."""
    commands = outcome.readings.first_commands() if outcome.action == "restarted" else set()
    if again := next((process for process in seen.members if process.argv and process.argv in commands), None):
        message = f"the boot started the job again as {again}, through {launcher_name(again, seen.processes)}"
        raise Refusal(Reason.RESPAWNING, message, STOP_LAUNCHER)


class Verification:
    """Runs the checks on one target, from the memory to the CUDA probe."""

    def __init__(self, observer: Observer, outcome: Outcome, options: CheckOptions) -> None:
        self._observer = observer
        self._target = observer.target
        self._tolerance = observer.tolerance_mib
        self._outcome = outcome
        self._options = options

    def run(
        self, seen: Observation, fabric_deadline: Deadline, wait: Deadline, *, from_outside_only: bool = False
    ) -> None:
        """Raise a refusal unless all checks pass. Each check is recorded as passed, failed or not run."""
        gate = Gate(self._observer, self._outcome, self._options, last=not from_outside_only)
        with gate.or_no_claim():
            while isinstance(admitted := gate.admit(seen), Refusal):
                if admitted.reason in (Reason.CANNOT_VERIFY, Reason.BAD_INPUT) or wait.passed:
                    warn_of_unseen(self._outcome, seen)
                    self._judge("memory", admitted)
                self._outcome.waiting(f"waiting up to {wait.left:.0f} s: {admitted.message}")
                seen = self._observer.observe_until(wait, lambda now: gate.refusal(now) is None)
            self._check(admitted, fabric_deadline, from_outside_only=from_outside_only)
            gate.confirm(admitted)

    def _check(self, seen: Observation, fabric_deadline: Deadline, *, from_outside_only: bool) -> None:
        observer = self._observer
        outcome = self._outcome
        warn_of_unseen(outcome, seen)
        if any(card.fabric_pending for card in seen.cards) and not fabric_deadline.passed:
            outcome.waiting("waiting for the NVLink fabric")
            seen = observer.observe_until(
                fabric_deadline, lambda now: not any(card.fabric_pending for card in now.cards)
            )
        self._judge("memory", verdict_on_memory(seen, self._tolerance))
        self._judge("health", fitness.health_refusal(seen, self._options.expect_gpus) or self._fabric_manager(seen))
        for card in seen.cards:
            for name in card.unsupported:
                outcome.check(name, "not_run", "the driver or the card does not report it")

        config = observer.target.config
        refusal = fitness.device_refusal(seen, observer.devices, config, uvm_major())
        if refusal is None:
            denied = self._target.denied(fitness.needed_devices(seen, observer.devices))
            refusal = fitness.denial_refusal(denied, observer.devices, config)
        self._judge("devices", refusal)
        if not from_outside_only:
            self._check_inside(seen)

    def _fabric_manager(self, seen: Observation) -> Refusal | None:
        # From inside a container, the node's Fabric Manager cannot be seen.
        missing = not seen.vantage.hides_node and driver.lacks_fabric_manager()
        return fitness.fabric_manager_refusal(self._observer.inventory.driver) if missing else None

    def _check_inside(self, seen: Observation) -> None:
        inventory = self._observer.inventory
        needed = fitness.needed_devices(seen, self._observer.devices)
        privileged = not self._target.id_map()

        def look() -> tuple[dict[str, str], str | None, str | None, list[str]]:
            warnings = pitfalls.of_container(needed, privileged=privileged) if seen.from_node else []
            return library_versions(), find_program("nvidia-smi"), find_program("python3"), warnings

        libraries, smi, python, warnings = self._target.call(look)
        for warning in warnings:
            self._outcome.warn(warning)
        if inventory.lacks_persistence:
            self._outcome.warn(pitfalls.NO_PERSISTENCE)
        if libraries:
            self._judge("library", fitness.library_refusal(libraries, inventory.driver))
        else:
            self._outcome.check("library", "not_run", "no versioned libnvidia-ml or libcuda in the usual places")
        if seen.from_node:
            self._read_inside(seen, smi, python)
        if self._options.cuda_probe:
            self._probe(seen, python)

    def _judge(self, name: str, refusal: Refusal | None, detail: str = "") -> None:
        """Record the result of the named check, and raise its refusal if it has failed."""
        self._outcome.check(name, "failed" if refusal else "passed", refusal.message if refusal else detail)
        if refusal:
            raise refusal

    def _read_inside(self, seen: Observation, smi: str | None, python: str | None) -> None:
        """Read the cards' memory from inside the container, with nvidia-smi or else with Python and NVML."""
        result = self._run_reader(smi, python)
        if result is None:
            self._outcome.check(
                "inside_reading", "not_run", "no nvidia-smi, nor Python with NVML, that is root's alone"
            )
            return
        lines = re.findall(r"^(GPU-\S+), (\d{1,9})\s*$", result.output, re.MULTILINE)
        readings = {uuid: int(used) for uuid, used in lines}
        highest = max((readings.get(card.uuid, 0) for card in seen.cards if not seen.kept_on(card)), default=0)
        refusal = self._inside_refusal(seen, result, readings, highest)
        self._judge("inside_reading", refusal, f"{highest} MiB, by {'nvidia-smi' if smi else 'NVML'}")

    def _run_reader(self, smi: str | None, python: str | None) -> CommandResult | None:
        """Run the container's reader of the cards' memory. Return None if the container has no such means."""
        if smi:
            return self._target.run([smi, *probes.SMI_QUERY], self._options.nvml_timeout)
        if not python:
            return None
        result = self._target.run([python, *probes.PYTHON, probes.READ_MEMORY], self._options.nvml_timeout)
        lacks_nvml = result.status is not None and probes.LOADED not in result.output
        return None if lacks_nvml else result

    def _inside_refusal(
        self, seen: Observation, result: CommandResult, readings: Mapping[str, int], highest: int
    ) -> Refusal | None:
        advice = seen.vantage.command("nvidia-smi")
        if result.status is None:
            return Refusal(Reason.CANNOT_VERIFY, "NVML hangs inside the container", advice)
        if unseen := [card for card in seen.cards if card.uuid not in readings]:
            problem = result.last_line if result.status else f"it does not list {listing(unseen)}"
            return Refusal(Reason.CONTAINER_GPU_BROKEN, f"NVML fails inside the container: {problem}", advice)
        if highest > self._tolerance:
            refusal = verdict_on_memory(self._observer.observe(), self._tolerance)
            return refusal or Refusal(Reason.DIRTY, f"inside the container, a card reads {highest} MiB", advice)
        return None

    def _probe(self, seen: Observation, python: str | None) -> None:
        """Have the container's Python use CUDA on each card that has no kept job, and then read the cards again."""
        uuids = [card.uuid for card in seen.cards if not seen.kept_on(card)]
        if self._options.check_mode or python is None or not uuids:
            why = "check mode" if self._options.check_mode else "no Python that is root's alone"
            self._outcome.check("cuda_probe", "not_run", why if uuids else "it could disturb a kept job")
            return
        user = User(os.geteuid(), os.getegid(), {"CUDA_VISIBLE_DEVICES": ",".join(uuids)})
        result = self._target.run([python, *probes.PYTHON, probes.USE_CUDA, *uuids], _PROBE_SECONDS, user)
        if result.status is not None and probes.LOADED not in result.output:
            self._outcome.check("cuda_probe", "not_run", "there is no libcuda")
            return
        failure = Refusal(
            Reason.GPU_UNHEALTHY
            if re.search("ECC|SYSTEM_NOT_READY", result.last_line)
            else Reason.CONTAINER_GPU_BROKEN,
            f"the CUDA probe failed: {result.last_line}",
            "compare the container's libcuda with the node's driver; on the node: dmesg | grep NVRM",
        )
        self._judge("cuda_probe", None if result.status == 0 else failure, "context, allocate, write, read back")
        # The probe took memory, so only a reading after the probe counts.
        deadline = Deadline(_RELEASE_SECONDS)
        seen = self._observer.observe_until(deadline, lambda now: verdict_on_memory(now, self._tolerance) is None)
        self._judge("memory", verdict_on_memory(seen, self._tolerance))
