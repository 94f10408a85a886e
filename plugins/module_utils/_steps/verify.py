# SPDX-License-Identifier: GPL-3.0-or-later
"""After the cards read clean: are they fit, and can the container use them?"""

from __future__ import annotations

import re
from collections.abc import Callable

from .._core import decide, readiness
from .._core.errors import Reason, Refusal
from .._core.model import Observation
from .._core.text import listing
from .._system import guest as guests
from .._system import probes
from .._system.clock import Deadline
from .target import Target

_PROBE_SECONDS = 120
_RELEASE_SECONDS = 10


def verify(target: Target, seen: Observation, fabric_deadline: Deadline) -> None:
    """Raise unless all checks pass. Each is recorded as passed, failed or not run."""
    outcome, request = target.outcome, target.site.request
    if any(card.fabric_pending for card in seen.cards) and not fabric_deadline.passed:
        outcome.waiting("waiting for the NVLink fabric")
        seen = observe_until(target, fabric_deadline, lambda now: not any(card.fabric_pending for card in now.cards))
    _judge(target, "memory", decide.verdict(seen, target.tolerance_mib))
    _judge(target, "health", readiness.health_refusal(seen, request["expect_gpus"]))
    for card in seen.cards:
        for warning in card.warnings:
            outcome.warn(f"{card}: {warning}")
        for name in card.unsupported:
            outcome.check(name, "not_run", "the driver or the card does not report it")

    _judge(target, "devices", readiness.device_refusal(seen, target.devices, target.config, guests.uvm_major()))
    if request.from_controller("verified_later"):  # a playbook's last step runs the rest, and once is enough
        return

    library, smi, python = target.guest.call(
        lambda: (guests.nvml_library_version(), guests.find_program("nvidia-smi"), guests.find_program("python3"))
    )
    if library:
        _judge(target, "library", readiness.library_refusal(library, target.site.nvml.inventory().driver))
    else:
        outcome.check("library", "not_run", "no versioned libnvidia-ml in the usual places")
    if target.vmid is not None:
        _read_inside(target, seen, smi, python)
    if request["cuda_probe"]:
        _probe(target, seen, python)


def observe_until(target: Target, deadline: Deadline, done: Callable[[Observation], bool]) -> Observation:
    for _ in deadline.polls(1):
        seen = target.observe()
        if done(seen):
            break
    return seen


def _judge(target: Target, name: str, refusal: Refusal | None, detail: str = "") -> None:
    target.outcome.check(name, "failed" if refusal else "passed", refusal.message if refusal else detail)
    if refusal:
        raise refusal


def _read_inside(target: Target, seen: Observation, smi: str | None, python: str | None) -> None:
    command = [smi, *probes.SMI_QUERY] if smi else [python, *probes.PYTHON, probes.READ_MEMORY] if python else None
    ran = target.guest.run(command, target.site.request["nvml_timeout"]) if command else None
    if ran is None or not (smi or ran.status is None or probes.LOADED in ran.output):
        target.outcome.check("inside_reading", "not_run", "no nvidia-smi, nor Python with NVML, in the container")
        return
    readings = {uuid: int(used) for uuid, used in re.findall(r"^(GPU-\S+), (\d{1,9})\s*$", ran.output, re.MULTILINE)}
    unseen = [card for card in seen.cards if card.uuid not in readings]
    highest = max((readings.get(card.uuid, 0) for card in seen.cards), default=0)
    advice = f"pct exec {target.vmid} -- nvidia-smi"
    refusal = None
    if ran.status is None:
        refusal = Refusal(Reason.CANNOT_VERIFY, "NVML hangs inside the container", advice)
    elif unseen:
        problem = ran.last_line if ran.status else f"it does not list {listing(unseen)}"
        refusal = Refusal(Reason.CONTAINER_GPU_BROKEN, f"NVML fails inside the container: {problem}", advice)
    elif highest > target.tolerance_mib:
        refusal = decide.verdict(target.observe(), target.tolerance_mib)
        refusal = refusal or Refusal(Reason.DIRTY, f"inside the container, a card reads {highest} MiB", advice)
    _judge(target, "inside_reading", refusal, f"{highest} MiB, by {'nvidia-smi' if smi else 'NVML'}")


def _probe(target: Target, seen: Observation, python: str | None) -> None:
    if target.site.request.check_mode or python is None:
        why = "check mode" if python else "no Python in the container"
        target.outcome.check("cuda_probe", "not_run", why)
        return
    uuids = [card.uuid for card in seen.cards]
    ran = target.guest.run([python, *probes.PYTHON, probes.USE_CUDA, *uuids], _PROBE_SECONDS)
    if ran.status is not None and probes.LOADED not in ran.output:
        target.outcome.check("cuda_probe", "not_run", "no libcuda in the container")
        return
    failure = Refusal(
        Reason.GPU_UNHEALTHY if re.search("ECC|SYSTEM_NOT_READY", ran.last_line) else Reason.CONTAINER_GPU_BROKEN,
        f"the CUDA probe failed: {ran.last_line}",
        "compare the container's libcuda with the node's driver; on the node: dmesg | grep NVRM",
    )
    _judge(target, "cuda_probe", None if ran.status == 0 else failure, "context, allocate, write, read back")
    # The probe took memory, so the reading that counts is the one after it.
    tolerance = target.tolerance_mib
    seen = observe_until(target, Deadline(_RELEASE_SECONDS), lambda now: decide.verdict(now, tolerance) is None)
    _judge(target, "memory", decide.verdict(seen, tolerance))
